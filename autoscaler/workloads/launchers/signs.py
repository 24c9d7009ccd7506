"""What a container's command and variables show of the training itself, whatever launches it.

A snapshot must hold no commands, so only the signs below are kept, as the container's `args`. Each is written in a
form that its own pattern matches, so that reading a snapshot gives the same signs again.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from autoscaler.workloads.fields.paths import get, items, text
from autoscaler.workloads.launchers.shell import OWN_SIZE_FIELD, UNKNOWN, Variables

Signs = Mapping[str, int | None]
"""Each sign that is shown, with its number. None for one that has no number, or whose number cannot be read."""

LIBRARY = "autoscale-train run"
TORCHFT = "TORCHFT_LIGHTHOUSE"
TRAINER = "--do_train"
LIGHTNING = "--trainer.strategy"
NO_SAVES = "--enable_checkpointing=false"
MODEL_ONLY = "--save_only_model"
JIT_CHECKPOINT = "--enable_jit_checkpoint"
ZERO = "--deepspeed"
IN_POD_VOLUME = "--checkpoints_in=emptydir"
IN_CONTAINER = "--checkpoints_in=image"
NEW_FOLDER = "--checkpoints_in=new"
RANK = "--node_rank"
NODES = "--num_nodes"
PROCESSES = "--world_size"
NODES_VARIABLE = "NNODES"
PROCESSES_VARIABLE = "WORLD_SIZE"
SHARDS = "--num_shards"
GLOBAL_BATCH = "--global_batch_size"
MICRO_BATCH = "--micro_batch_size"
PER_POD = "--nproc_per_node"
MODEL_PARALLEL = ("--tensor_parallel_size", "--pipeline_parallel_size", "--context_parallel_size")
END_OF_COMMAND = ";"
"""Goes before the signs, so that none is read as a flag of the launcher."""
_OF_BATCH = (GLOBAL_BATCH, MICRO_BATCH, PER_POD, *MODEL_PARALLEL)

_ON = r"(?![= ]+(?:false|0|no|none|null)\b)"
# The patterns are matched against lower-case text with no quotes, and with `_` for every `-`.
_PRESENT = {
    LIBRARY: r"autoscale_train\s+run",
    TORCHFT: r"torchft_lighthouse",
    TRAINER: r"__(?:do_train|per_(?:device|gpu)_train_batch_size|num_train_epochs|save_total_limit|logging_steps"
    r"|(?:save|eval|evaluation)_strategy|lr_scheduler_type|overwrite_output_dir)"
    r"|llamafactory_cli train|axolotl(?: |\.cli\.)train|(?:trl|swift) (?:sft|dpo|grpo|rlhf)",
    LIGHTNING: r"(?:__)?trainer\.(?:strategy|devices|accelerator|num_nodes|max_epochs|accumulate_grad_batches)(?!\.)",
    NO_SAVES: r"(?:__)?(?:save_strategy[= ]+(?:no|false)|enable_checkpointing[= ]+false)",
    MODEL_ONLY: rf"(?:__)?save_only_model{_ON}",
    JIT_CHECKPOINT: rf"(?:__)?enable_jit_checkpoint{_ON}",
    ZERO: rf"__(?:use_)?deepspeed(?:_config(?:_file)?)?{_ON}|(?:__)?(?:zero_stage[= ]+[123]|strategy[= ]+deepspeed\w*)",
    IN_POD_VOLUME: r"__checkpoints_in=emptydir",
    IN_CONTAINER: r"__checkpoints_in=image",
    NEW_FOLDER: r"__checkpoints_in=new",
}
_NUMBERED = {
    RANK: r"__(?:node|machine)_rank",
    NODES: r"(?:__|\.)(?:num_nodes|nnodes|num_machines)",
    PROCESSES: r"__world_size",
    NODES_VARIABLE: r"(?:nnodes|num_nodes)(?==)",
    PROCESSES_VARIABLE: r"world_size(?==)",
    SHARDS: r"(?:__)?(?:num|total)_shards",
    GLOBAL_BATCH: r"(?:__)?global_batch(?:_size)?",
    MICRO_BATCH: r"(?:__)?(?:micro|micro_train|local)_batch_size",
    PER_POD: r"(?:__|pet_)nproc_per_node",
    **{name: rf"(?:__)?{name[2:].split('_')[0]}(?:_model)?_parallel_(?:size|degree)" for name in MODEL_PARALLEL},
}
_TRAIN_BATCH = re.compile(r"(?<!\w)(?:__)?train_batch_size[= ]+(\d{1,9})(?![\w:.])")
_START = r"(?:(?<!\w)|(?=\.))"
_PATTERNS = {sign: re.compile(rf"{_START}(?:{pattern})(?!\w)") for sign, pattern in _PRESENT.items()} | {
    sign: re.compile(rf"{_START}(?:{pattern})[= ]+([^\s;&|)]{{1,40}})") for sign, pattern in _NUMBERED.items()
}
MENTION = "batch|nodes|machines|world.size|shards|train|save|strategy|steps|checkpoint|deepspeed|zero|nproc|parallel"
MENTION += "|output.dir|scheduler.type|trl |swift |torchft|ckpt|root.dir|output.path"
"""One of these is in any text that shows a sign."""
_FOLDER = re.compile(
    r"""(?i)(?<![a-z0-9])(?:output|checkpoints?|ckpt|save|default.root)[-_]?(?:dir|path)[= ]+["']?([^\s"';&|]{1,200})"""
)
_MOST_FOLDERS = 20
_FOR_CHECKPOINTS = re.compile("checkpoint|ckpt")
_GO_WITH_THE_POD = ("emptyDir", "ephemeral")
_READ_ONLY = ("configMap", "secret", "downwardAPI", "projected", "image")
_NEW = "\2"
"""Stands for a value that may be another at the next start."""
_NEW_VARIABLES = ("RANDOM", "WORLD_SIZE", "PET_NNODES")
_NEW_FIELDS = ("metadata.name", "metadata.uid", "status.podIP", "spec.nodeName", OWN_SIZE_FIELD)
_NEW_OUTPUT = re.compile(r"(?:\$\(|`) *(?:date|mktemp|uuidgen|openssl)\b[^)`\n]{0,100}[)`]")
_REMOVAL = re.compile(r"\brm +-(?:[a-z]{1,9} +-)?[a-z]{0,9}[rR][a-z]{0,9} +([^\n;&|]{1,500})")


def signs_in(text: str) -> list[str]:
    """The signs in a command, as they are kept. `text` has its variables expanded, and then each as NAME=VALUE."""
    text = text.lower().replace("-", "_").replace('"', "").replace("'", "")
    found: dict[str, str] = {}
    for sign, pattern in _PATTERNS.items():
        values = pattern.findall(text)
        numbers = [value for value in values if re.fullmatch(r"[1-9][0-9]{0,8}", value)]
        if sign in _PRESENT and values:
            found[sign] = ""
        elif sign in _OF_BATCH and (len(set(numbers)) > 1 or any(value[0] in "?$`" for value in values)):
            found[sign] = f"={UNKNOWN}"
        elif numbers:
            found[sign] = f"={max(map(int, numbers))}"
    # OpenRLHF's train_batch_size is global. Without a micro batch beside it, that name is for one device.
    if "micro_train_batch_size" in text and (match := _TRAIN_BATCH.search(text)):
        found.setdefault(GLOBAL_BATCH, f"={match[1]}")
    if "max_nnodes=" in text:  # LLaMA-Factory then gives torchrun a range.
        found.pop(NODES_VARIABLE, None)
    if GLOBAL_BATCH not in found:
        found = {sign: value for sign, value in found.items() if sign not in _OF_BATCH}
    return [END_OF_COMMAND, *(sign + found[sign] for sign in _PATTERNS if sign in found)] if found else []


def signs_of(templates: Iterable[Any]) -> Signs:
    """The signs that some trimmed templates have kept."""
    signs: dict[str, int | None] = {}
    for template in templates:
        for container in items(template, "spec.containers"):
            for word in container.get("args", ())[1:]:
                sign, _, value = (word, "", "") if word in _PRESENT else word.partition("=")
                signs.setdefault(sign, int(value) if value.isdigit() else None)
    return signs


def starts_empty(container: Any, script: str, values: Mapping[str, str | None]) -> bool:
    """Whether a folder that it names has a new name at each start, or is deleted before it is used."""
    if not _FOLDER.search(script):
        return False
    env = items(container, "env")
    from_pod = (text(each, "name") for each in env if text(each, "valueFrom.fieldRef.fieldPath") in _NEW_FIELDS)
    variables = Variables(
        {**dict.fromkeys(_NEW_VARIABLES, _NEW), **values, **dict.fromkeys(from_pod, _NEW)}, has_env_from=False
    )
    variables.assign(script := _NEW_OUTPUT.sub(_NEW, script))
    folders = list(islice(_FOLDER.finditer(script := variables.expand(script)), _MOST_FOLDERS))
    removed = " ".join(_REMOVAL.findall(script, 0, folders[-1].start() if folders else 0)[:_MOST_FOLDERS])
    paths = (path.strip("\"'").rstrip("\"'/*") for path in removed.split() if UNKNOWN not in path)
    deleted = tuple(f"{path}/" for path in paths if path)
    return any(_NEW in folder[1] or f"{folder[1]}/".startswith(deleted) for folder in folders)


def checkpoint_sign(container: Any, volumes: list[Any], line: str, *, under_library: bool) -> str:
    """The sign that its checkpoints go with the pod. Empty if a folder that `line` names may last, or none is seen."""
    sources = {text(volume, "name"): volume for volume in volumes}
    mounts, named = {}, []
    for mount in items(container, "volumeMounts"):
        source, path = sources.get(text(mount, "name")), posixpath.normpath(text(mount, "mountPath"))
        if not any(get(source, kind) is not None for kind in _READ_ONLY):
            # A volume with no source is an emptyDir, and so is `emptyDir:` with nothing after it.
            lost = isinstance(source, dict) and source.keys() <= {"name", *_GO_WITH_THE_POD}
            mounts[path] = IN_POD_VOLUME if lost else ""
            named += [path] if _FOR_CHECKPOINTS.search(f"{text(mount, 'name')} {path}") else []
    anywhere = "" if any(not lost for path, lost in mounts.items() if path != "/dev/shm") else IN_CONTAINER

    def sign_of(folder: str) -> str:
        if "://" in folder or folder[0] in "?$`":
            return ""
        path = posixpath.normpath(posixpath.join(text(container, "workingDir"), folder))
        if not path.startswith("/"):
            return anywhere
        above = [mount for mount in mounts if f"{path}/".startswith(f"{mount.rstrip('/')}/")]
        return mounts[max(above, key=len)] if above else IN_CONTAINER

    found = {sign_of(folder) for folder in _FOLDER.findall(line)[:_MOST_FOLDERS] or named}
    # The library always saves to a folder, whereas other code may well write to a bucket.
    return min(found, default=anywhere if under_library else "")
