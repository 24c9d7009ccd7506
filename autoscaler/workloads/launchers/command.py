"""What a container's command says about elasticity: its launcher, and the few flags that a resize turns on.

A snapshot must hold no commands or environment, so a container keeps only a short command rebuilt from those flags.
Reading that command again gives the same one. In it `--pet-nnodes` stands for the container's variable PET_NNODES,
which an operator can override, as it cannot a flag.
"""

import re
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from autoscaler.workloads.fields.paths import items, text
from autoscaler.workloads.launchers.known import LAUNCHERS, LIVE, OWN_STORE, PRESENT, TORCHRUN, Launcher
from autoscaler.workloads.launchers.shell import (
    OWN_SIZE,
    OWN_SIZE_FIELD,
    PET_SIZE,
    SIZES,
    UNKNOWN,
    Variables,
    first_command,
    one_line,
)
from autoscaler.workloads.launchers.signs import (
    END_OF_COMMAND,
    LIBRARY,
    MENTION,
    NEW_FOLDER,
    checkpoint_sign,
    signs_in,
    starts_empty,
)

_OWN_STORE_SET = f"{OWN_STORE}=1"
_PET = "pet-"

_LONGEST_COMMAND = 256_000
_LONGEST_FLAGS = 8_000
_MOST_MENTIONS = 8

_BY_NAME = {name: launcher for launcher in LAUNCHERS for name in (launcher.name, *launcher.other_names)}
_NAMES = "|".join(re.escape(name) for name in sorted(_BY_NAME, key=len, reverse=True))
_MENTION = re.compile(f"{_NAMES}|torch_|{MENTION}")
_PROGRAM = re.compile(rf"""(?<![^\s/;&|("'])(?<!which )(?<!command -v )(?<!install )({_NAMES})(?=\s|$)""")
_OWN_VARIABLE = re.compile(r"""--([\w-]{1,20})[= ]"?\$[({]?PET_(\w{1,20})[)}]?"?(?=\s|$)""")


class Launch(NamedTuple):
    """A launcher, with the flags and the PET_ variables that one template gives it. Both go by the flag's name."""

    launcher: Launcher
    flags: Mapping[str, str] = {}
    variables: Mapping[str, str] = {}

    def get(self, flag: str) -> str | None:
        """None when it is not given, and UNKNOWN when its value cannot be seen."""
        value = self.flags.get(flag)
        return self.variables.get(flag, value) if value in (None, PET_SIZE) else value

    def number(self, *flags: str) -> int | None:
        """The first of these that is given, if it can be seen."""
        value = next(filter(None, map(self.get, flags)), UNKNOWN)
        return int(value) if value.isdigit() else None

    def with_variables(self, variables: Mapping[str, str]) -> "Launch":
        """An operator appends its variables to the template's, and the last one of a name wins."""
        return self._replace(variables={**self.variables, **variables})

    def from_one_pod(self) -> "Launch":
        """As run in a pod of its own. deepspeed reads its hostfile once there, and starts nothing on a later worker."""
        return self._replace(flags={"hostfile": ""}) if self.launcher.name == "deepspeed" else self

    @property
    def has_hosts(self) -> bool:
        return any(flag in self.flags for flag in self.launcher.hosts)

    @property
    def nodes(self) -> tuple[int, int] | None:
        given = self.get(self.launcher.nodes) or ("1" if self.launcher.reads_pet else UNKNOWN)
        if given in (UNKNOWN, *SIZES):
            return None
        low, _, high = given.partition(":")
        return int(low), int(high or low)

    @property
    def is_elastic(self) -> bool:
        """Whether it is seen to take more than one size."""
        return self.launcher.elastic_with in self.flags or (self.nodes is not None and len(set(self.nodes)) > 1)


def words_of(container: Any) -> list[str]:
    return [str(word) for word in items(container, "command") + items(container, "args")]


def environment(container: Any) -> dict[str, str | None]:
    """A container's variables. None is a value that cannot be seen."""
    values: dict[str, str | None] = {}
    for variable in items(container, "env"):
        if isinstance(variable, dict):
            own = text(variable, "valueFrom.fieldRef.fieldPath") == OWN_SIZE_FIELD
            value = OWN_SIZE if own else variable.get("value")
            values[text(variable, "name")] = None if value is None else str(value)
    return values


def launchers_in(line: str) -> list[re.Match[str]]:
    return list(islice(_PROGRAM.finditer(line), _MOST_MENTIONS))


def short_command(container: Any, volumes: list[Any]) -> dict[str, list[str]]:
    """What is kept of a container: its launcher as `command`, and its signs as `args`. Either may be absent."""
    words, values = words_of(container), environment(container)
    mounts = [text(mount, field) for mount in items(container, "volumeMounts") for field in ("name", "mountPath")]
    # Most containers end here, before any other pattern is tried.
    if sum(map(len, words)) > _LONGEST_COMMAND or not _MENTION.search(" ".join([*words, *values, *mounts]).lower()):
        return {}
    line = one_line(words)
    found = launchers_in(line)
    variables = Variables(values, has_env_from=bool(items(container, "envFrom")))
    variables.assign(line[: found[-1].start()] if found else line)
    command = [_OWN_STORE_SET] if variables.values.get(OWN_STORE) == "1" else []
    launcher, flags = _chosen(found, line, variables)
    if launcher is not None:
        if launcher.reads_pet:
            flags = _from_variables(launcher, variables) | flags
        command += _written(launcher, flags)
        if launcher.nodes in flags:  # It is judged with the launcher, and the script's flag may have the same name.
            line = re.sub(rf"--{launcher.nodes.replace('-', '[-_]')}\b", "", line, count=1)
    settings = (f"{name}={variables.expand((value or UNKNOWN)[:100])}" for name, value in values.items())
    line = " ".join([variables.expand(line), *settings, *[NEW_FOLDER] * starts_empty(container, line, values)])
    # What a snapshot has kept has no mounts to be judged by.
    under_library = LIBRARY in line and items(container, "args")[:1] != [END_OF_COMMAND]
    signs = signs_in(f"{line} {checkpoint_sign(container, volumes, line, under_library=under_library)}")
    return {field: kept for field, kept in (("command", command), ("args", signs)) if kept}


def _chosen(found: list[re.Match[str]], line: str, variables: Variables) -> tuple[Launcher | None, dict[str, str]]:
    """The launcher and its flags. A script may name one before it runs one, so the first that has flags counts."""
    bare = None
    for match in found:
        launcher = _BY_NAME[match[1]]
        flags = _flags(launcher, line[match.end() : match.end() + _LONGEST_FLAGS], variables)
        if launcher is LIVE and "live" not in flags:
            continue
        if any((flag.removeprefix(_PET) if launcher.reads_pet else flag) in launcher.flags for flag in flags):
            return launcher, flags
        if not launcher.needs_flags:
            bare = bare or launcher
    return bare or (TORCHRUN if "PET_NNODES" in variables.values else None), {}


def _flags(launcher: Launcher, line: str, variables: Variables) -> dict[str, str]:
    """The launcher's own flags. They end at the script, whose flags may have the same names."""

    def left_to_variable(match: re.Match[str]) -> str:
        if match[1].upper().replace("-", "_") != match[2]:
            return match[0]
        variables.values.setdefault(f"PET_{match[2]}", None)
        return ""

    hidden = len(line) == _LONGEST_FLAGS
    words = deque(
        first_command(variables.expand(_OWN_VARIABLE.sub(left_to_variable, line) if launcher.reads_pet else line))
    )
    flags: dict[str, str] = {}
    unseen = False
    while words:
        word = words.popleft()
        if word == "--" and launcher is LIVE:
            break
        if word.startswith("-"):
            flag, has_value, value = word.lstrip("-").partition("=")
            flag = flag.replace("_", "-")
            if not has_value and flag not in launcher.switches and words and not words[0].startswith("-"):
                value = words.popleft()
            flags[launcher.aliases.get(flag, flag)] = value
        elif word == UNKNOWN or (word.startswith(("$", "`")) and not word.endswith(".py")):
            unseen = True
        elif launcher.nodes:  # The others have flags with several values, so a plain word need not be the script.
            hidden = False
            break
    if launcher.reads_pet and (unseen or hidden):
        # Flags that come out of a variable could be any of them.
        return dict.fromkeys(("nnodes", "max-restarts", "rdzv-backend"), UNKNOWN) | flags
    return flags


def _from_variables(launcher: Launcher, variables: Variables) -> dict[str, str]:
    flags = {}
    for flag, form in launcher.flags.items():
        name = "PET_" + flag.upper().replace("-", "_")
        if name in variables.values:
            value = variables.values[name]
            if form != PRESENT or value not in ("0", ""):
                # What the script itself sets is beyond an operator's reach, like a flag.
                key = flag if name in variables.assigned else _PET + flag
                flags[key] = UNKNOWN if value is None else variables.expand(value)
        elif variables.has_env_from and form != PRESENT:
            flags[_PET + flag] = UNKNOWN
    return flags


def _written(launcher: Launcher, flags: Mapping[str, str]) -> list[str]:
    """The launcher and its known flags, as the words that are kept."""
    words = [launcher.name]
    for flag, form in launcher.flags.items():
        key = flag if flag in flags or not launcher.reads_pet else _PET + flag
        if key in flags:
            value = _host(flags[key]) if flag.endswith(("endpoint", "addr")) else flags[key]
            words.append(
                f"--{key}" if form == PRESENT else f"--{key}={value if re.fullmatch(form, value) else UNKNOWN}"
            )
    return words


def _host(endpoint: str) -> str:
    """Its first label. Of a pod's name whose start cannot be read, the index still tells which pod it is."""
    return re.sub(r"^.*\?(?=[a-z0-9-]*-[0-9]+$)", "", re.split(r"[.:]", endpoint)[0][:100])


def launch_of(template: Any) -> Launch | None:
    """The launcher in a trimmed template."""
    for container in items(template, "spec.containers"):
        if command := [word for word in container.get("command", ()) if word != _OWN_STORE_SET]:
            given = {flag[2:]: value for flag, _, value in (word.partition("=") for word in command[1:])}
            variables = {flag.removeprefix(_PET): given.pop(flag) for flag in list(given) if flag.startswith(_PET)}
            return Launch(_BY_NAME[command[0]], given, variables)
    return None


def has_own_store(template: Any) -> bool:
    """Whether it has torchrun make a new store for its workers in each round."""
    return any(_OWN_STORE_SET in container.get("command", ()) for container in items(template, "spec.containers"))
