"""What a container's command says about elasticity: the few flags of torchrun and horovodrun that a resize turns on.

A snapshot must hold no commands or environment, so a container keeps only a short command rebuilt from those flags.
Reading that command again gives the same one.
"""

import re
from typing import Any, NamedTuple

from autoscaler.workloads.fields.paths import items, text

UNKNOWN = "?"
"""The value of a flag that is set from something which the template does not show."""

OWN_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
_OWN_STORE_SET = f"{OWN_STORE}=1"

_FLAGS = {
    "torchrun": {
        "nnodes": r"[0-9]{1,9}(:[0-9]{1,9})?",
        "max-restarts": r"[0-9]{1,9}",
        "rdzv-backend": r"static|c10d|etcd|etcd-v2",
        "rdzv-endpoint": r"[a-z0-9-]{1,63}",
        "standalone": r"",
    },
    "horovodrun": {"np": r"[0-9]{1,9}", "min-np": r"[0-9]{1,9}", "max-np": r"[0-9]{1,9}", "host-discovery-script": r""},
    "mpirun": {},
}
_PROGRAM = re.compile(
    r"""(?:^|[\s/;&|("'])(torchrun|torch\.distributed\.(?:run|launch)|horovodrun|mpirun|mpiexec)(?=\s|$)"""
)
_MENTION = re.compile("torch|horovodrun|mpirun|mpiexec|PET_NNODES|TORCH_")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*$")
_ALIASES = {"mpiexec": "mpirun", "num-proc": "np", "min-num-proc": "min-np", "max-num-proc": "max-np"}
_SWITCHES = {"standalone", "module", "m", "no-python", "run-path", "use-env", "virtual-local-rank"}
_VARIABLE = re.compile(r"\$\((\w+)\)|\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_ASSIGNMENT = re.compile(r"""(?:^|[\s;])(\w+)=("[^"]*"|'[^']*'|[^\s;]*)""")
_WORD = re.compile(r"""(?:\$\([^)]*\)+|"[^"]*"|'[^']*'|[^\s;&|])+|[;&|\n]""")


class Torchrun(NamedTuple):
    """The flags of torchrun. A field is empty when its flag is absent, and UNKNOWN when its value cannot be seen."""

    nnodes: str = ""
    max_restarts: str = ""
    rdzv_backend: str = ""
    rdzv_endpoint: str = ""
    standalone: bool = False
    own_store: bool = False

    @property
    def nodes(self) -> tuple[int, int] | None:
        if self.nnodes in ("", UNKNOWN):
            return None
        low, _, high = self.nnodes.partition(":")
        return int(low), int(high or low)


def short_command(container: Any) -> list[str]:
    """Empty for a container that shows no launcher."""
    words = [str(word) for word in items(container, "command") + items(container, "args")]
    env = {text(v, "name"): v.get("value") for v in items(container, "env") if isinstance(v, dict)}
    # Most containers end here, before any pattern is tried.
    if not _MENTION.search(" ".join([*words, *env])):
        return []
    # An empty argument would vanish in the join, and its flag would take the next one for its value.
    line = " ".join(_COMMENT.sub("", word) or '""' for word in words).replace("\\\n", " ")
    found = list(_PROGRAM.finditer(line))
    assigned = _ASSIGNMENT.findall(line[: found[-1].start()] if found else line)
    for name, value in assigned:
        # One that a script sets twice, perhaps under a condition, could hold either value.
        env[name] = _expand(value.strip("\"'"), env) if sum(name == other for other, _ in assigned) == 1 else None
    prefix = [_OWN_STORE_SET] if str(env.get(OWN_STORE, "0")) in ("1", "None") else []
    if not found and "PET_NNODES" not in env:
        return prefix
    flags: dict[str, str] = {}
    program = "torchrun"
    # A script may name the launcher before it runs it, as in `which torchrun`.
    for match in found:
        program = "torchrun" if match[1].startswith("torch") else _ALIASES.get(match[1], match[1])
        if flags := _flags(_expand(line[match.end() :], env), program):
            break
    if program == "torchrun":
        for flag in _FLAGS[program]:
            name = "PET_" + flag.upper().replace("-", "_")
            if name in env and flag not in flags and (flag != "standalone" or env[name] not in ("0", "")):
                flags[flag] = UNKNOWN if env[name] is None else _expand(str(env[name]), env)
    written = [_written(flag, flags[flag], form) for flag, form in _FLAGS[program].items() if flag in flags]
    return [*prefix, program, *written]


def _expand(line: str, env: dict[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2] or match[4]
        known = env[name] if name in env else match[3]
        return UNKNOWN if known is None else str(known)

    # Twice, because one variable is often made of others.
    return _VARIABLE.sub(value, _VARIABLE.sub(value, line))


def _flags(line: str, program: str) -> dict[str, str]:
    """The launcher's own flags. For torchrun they end at the script, whose flags may have the same names."""
    words = [re.sub("[\"']", "", word) for word in _WORD.findall(line)]
    flags: dict[str, str] = {}
    while words and words[0] not in (";", "&", "|", "\n"):
        word = words.pop(0)
        if word.startswith("-"):
            flag, has_value, value = word.lstrip("-").partition("=")
            flag = flag.replace("_", "-")
            if not has_value and flag not in _SWITCHES and words and not words[0].startswith("-"):
                value = words.pop(0)
            flags[_ALIASES.get(flag, flag)] = value
        elif program == "torchrun":
            if word == UNKNOWN and words:
                # Flags that come out of a variable could be any of them.
                return (
                    dict.fromkeys(("nnodes", "max-restarts", "rdzv-backend"), UNKNOWN)
                    | flags
                    | _flags(" ".join(words), program)
                )
            break
    return flags


def _written(flag: str, value: str, form: str) -> str:
    if not form:
        return f"--{flag}"
    if flag == "rdzv-endpoint":
        value = re.split(r"[.:]", value)[0]
    return f"--{flag}={value if re.fullmatch(form, value) else UNKNOWN}"


def launcher_of(template: Any) -> tuple[str, dict[str, str]]:
    """The program in a trimmed template, and its flags. The program is empty if it shows none."""
    for container in items(template, "spec.containers"):
        if command := [word for word in container.get("command", ()) if word != _OWN_STORE_SET]:
            return command[0], {flag[2:]: value for flag, _, value in (word.partition("=") for word in command[1:])}
    return "", {}


def has_own_store(template: Any) -> bool:
    """Whether it has torchrun make a new store for its workers in each round."""
    return any(_OWN_STORE_SET in container.get("command", ()) for container in items(template, "spec.containers"))


def torchrun_of(template: Any) -> Torchrun | None:
    program, flags = launcher_of(template)
    if program != "torchrun":
        return None
    nnodes, restarts, backend, endpoint = (flags.get(flag, "") for flag in list(_FLAGS[program])[:4])
    return Torchrun(nnodes, restarts, backend, endpoint, "standalone" in flags, has_own_store(template))
