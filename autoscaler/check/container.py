"""Changes to the command and variables of a container that trains, as they are written in its manifest."""

import re
from collections.abc import Iterator
from typing import Any

from autoscaler.workloads.fields.paths import Body, items, text
from autoscaler.workloads.launchers.command import environment, launchers_in, words_of
from autoscaler.workloads.launchers.shell import OWN_SIZE_FIELD, Variables

# The words are edited as one text, since a flag and its value may be two words, or be inside a script.
_NEXT_WORD, _ARGS = "\0", "\1"
_GAP = r"(?:=|[ \t\0\1]+)"
_VALUE = r"""((?:"?\$\([^)]{0,200}\)+"?|"[^"\s\0\1]*"|'[^'\s\0\1]*'|[^\s\0\1;&|"'\\])+)"""
_END_OF_FLAGS = re.compile(r"\.py\b|(?<!\\)\n|&&|;\s*$|\Z", re.MULTILINE)
_COMMENT = re.compile(r"(?m)^[ \t]*#[^\n\0\1]*")
_NODES, _PROCESSES = "nnodes|num[-_]nodes|num[-_]machines", "num[-_]processes|world[-_]size"
_INTERPRETER = re.compile(r"(?:.*/)?(?:python[\d.]*|(?:ba)?sh|env|torchrun|accelerate)")


class CannotEdit(Exception):
    """A change that the manifest does not show how to make. The message says what its owner has to do."""


def from_annotation() -> Body:
    return {"valueFrom": {"fieldRef": {"fieldPath": OWN_SIZE_FIELD}}}


def child(parent: Body, key: str, empty: Any) -> Any:
    """The field, which is made if it is absent or null."""
    if parent.get(key) is None:
        parent[key] = empty
    if not isinstance(parent[key], type(empty)):
        raise CannotEdit(f"correct its {key}, which is not a {'list' if isinstance(empty, list) else 'mapping'}")
    return parent[key]


def _flag(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])--{name.replace('-', '[-_]')}{_GAP}{_VALUE}")


class EditedContainer:
    """A container of a manifest, which is changed in place."""

    def __init__(self, fields: Body) -> None:
        self.fields = fields

    @property
    def line(self) -> str:
        return _ARGS.join(_NEXT_WORD.join(map(str, items(self.fields, key))) for key in ("command", "args"))

    def _replace(self, start: int, end: int, new: str) -> None:
        line = self.line
        for key, words in zip(("command", "args"), (line[:start] + new + line[end:]).split(_ARGS, 1), strict=True):
            if typed := {str(word): word for word in items(self.fields, key)}:
                self.fields[key] = [typed.get(word, word) for word in words.split(_NEXT_WORD)]

    def _code(self) -> str:
        """`line` with blanks for its comments."""
        return _COMMENT.sub(lambda comment: " " * len(comment[0]), self.line)

    def _launches(self) -> Iterator[tuple[int, int]]:
        """The span of the flags of each launcher that it runs, last first."""
        code = re.sub("[\0\1]", " ", self._code())
        for found in reversed(launchers_in(code)):
            end = _END_OF_FLAGS.search(code, found.end())
            if end and not re.search(r"\b(?:echo|install)\b[^\n;&|]*\Z", code[: found.start()][-300:]):
                yield found.end(), end.start()

    def expanded(self, value: str) -> str:
        variables = Variables(environment(self.fields), has_env_from=bool(items(self.fields, "envFrom")))
        variables.assign(re.sub("[\0\1]", " ", self._code()))
        return variables.expand(value.strip("\"'"))

    def flag(self, name: str) -> str | None:
        """Its value as it is written, whether it is the launcher's or the script's."""
        found = _flag(name).search(self._code())
        return found[1] if found else None

    def set_flag(self, name: str, value: str) -> None:
        if not (launches := list(self._launches())):
            raise CannotEdit(f"its command does not show the launcher, so pass that --{name}={value} yourself")
        for start, end in launches:
            if found := _flag(name).search(self._code(), start, end):
                self._replace(*found.span(1), value)
            else:
                self._replace(start, start, f"{' ' if self._in_script(start - 1) else _NEXT_WORD}--{name}={value}")

    def _in_script(self, at: int) -> bool:
        """Whether a shell reads the word that is there."""
        line = self.line
        word = re.split("[\0\1]", line[:at])[-1] + re.split("[\0\1]", line[at:])[0]
        return len(word.split()) > 1

    def set_variable(self, name: str, value: Body | None) -> None:
        """`value` has the fields besides the name. None removes it."""
        env = child(self.fields, "env", [])
        if not any(text(variable, "name") == name for variable in env):
            env.append({"name": name})
        env[:] = [{"name": name, **(value or {})} if text(v, "name") == name else v for v in env]
        if value is None:
            env[:] = [variable for variable in env if text(variable, "name") != name]

    def follow(self, variable: str, pods: int, assigned: str) -> bool:
        """Each count that suits `pods` is taken from `variable`. Returns whether the command now uses that.

        `assigned` matches the script's own variables that count too. The rest stay, since a script that works out its
        batch from one has to get the same at every size.
        """
        counts = rf"(?<![\w-])(?:--|\w+\.)(?:[\w.]+\.)?(?:({_NODES})|{_PROCESSES}){_GAP}|(?<![\w$-])(?:{assigned})="
        used = False
        for found in reversed(list(re.finditer(f"(?:{counts}){_VALUE}", self._code()))):
            number, in_script = self.expanded(found[2]), self._in_script(found.start(2))
            literal = re.fullmatch(r"([0-9]{1,9})(?::\1)?", number)
            each, rest = divmod(int(literal[1]), pods) if literal else (0, 0)
            if rest or not each or (each > 1 and (found[1] or "NODES=" in found[0])):
                continue
            if each > 1 and not in_script:
                raise CannotEdit(f"run its command in a shell, which can multiply its number of pods by {each}")
            value = f"$(({variable} * {each}))" if each > 1 else f"${variable}" if in_script else f"$({variable})"
            self._replace(*found.span(2), value)
            used = True
        return used

    def run_under(self, *words: str) -> None:
        key = "command" if items(self.fields, "command") else "args"
        # Where the arguments begin with a program, the image's entrypoint can only be passing them on.
        if key == "args" and not _INTERPRETER.fullmatch(next(iter(words_of(self.fields)), "")):
            raise CannotEdit("write its image's entrypoint in `command`, where it can be read and changed")
        self.fields[key] = [*words, *self.fields[key]]

    def give_global_batch(self, samples: int) -> None:
        if found := re.search(r"autoscale-train[\s\0\1]+run(?=([\s\0\1]))", self._code()):
            gap = " " if found[1].isspace() else _NEXT_WORD
            self._replace(found.end(), found.end(), f"{gap}--global-batch={samples}")
