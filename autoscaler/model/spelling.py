"""Names as people type them, and the known name that a misspelt one was likely meant to be."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def fold(name: str) -> str:
    """The same for `max_load_desired`, `max-load-desired` and `maxLoadDesired`."""
    return re.sub("[-_]", "", name.strip()).lower()


def similar(word: str, known: Iterable[str], most: int = 3, cutoff: float = 0.6) -> list[str]:
    """The known names that are most like the word, the best first. `cutoff` is the least likeness, from 0 to 1."""
    return get_close_matches(word, set(known), most, cutoff)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that the word abbreviates or is most like, whatever its case, dashes and underscores."""
    word, by_fold = fold(word), {fold(name): name for name in known}
    begun = [name for name in by_fold if len(word) > 2 and name.startswith(word)]
    matches = similar(word, begun or by_fold, 1, 0 if begun else cutoff)
    return by_fold[matches[0]] if matches else None


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """Such as `unknown key 'coldown'; did you mean 'cooldown'?`."""
    known = list(known)
    match = nearest(word, known)
    return f"unknown {what} {word!r}; " + (f"did you mean {match!r}?" if match else f"choose from {', '.join(known)}")
