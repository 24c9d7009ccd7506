"""What the training's own flags and its log say about a resize: its batch, its checkpoints, a size that it is told."""

from collections.abc import Iterator
from math import isqrt, prod

from autoscaler.model.job import Method
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import gpus
from autoscaler.model.status import Log
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.launchers import signs
from autoscaler.workloads.launchers.known import LIVE
from autoscaler.workloads.options import PREFIX
from autoscaler.workloads.part import Limit, Part, runs_alone

_CHECKPOINTS = {
    signs.NO_SAVES: Finding(
        "unsafe",
        "its command turns checkpoints off, so a resize would lose all of its training",
        "have it save every few minutes",
    ),
    signs.MODEL_ONLY: Finding(
        "unsafe", "with save_only_model it saves no optimizer state, so it cannot resume", "remove that flag"
    ),
    signs.JIT_CHECKPOINT: Finding(
        "unsafe",
        "with enable_jit_checkpoint a resize leaves an incomplete checkpoint, on which every restart fails",
        "remove that flag",
    ),
    signs.ZERO: Finding(
        "unsafe",
        "it trains with DeepSpeed, whose ZeRO checkpoints load only at the size that wrote them",
        "use DDP, or FSDP with torch.distributed.checkpoint",
    ),
}


def stock_framework(part: Part, log: Log) -> str:
    """`Trainer` or `Lightning`, if its flags or its log show one."""
    return "Lightning" if signs.LIGHTNING in part.signs else "Trainer" if signs.TRAINER in part.signs else log.framework


def training_findings(part: Part, log: Log, *, sizes_listed: bool) -> Iterator[Finding]:
    """What its training flags show that stands against a resize by either method."""
    if (shards := part.signs.get(signs.SHARDS)) and not (runs_alone(part) or part.seen_launch):
        # Under a launcher the shards are those of the data.
        message = f"its work is split into {shards} shards, so a shrink would drop some and the job still succeed"
        yield Finding("not-elastic", message, "have its pods take their work from a queue")
    yield from (finding for sign, finding in _CHECKPOINTS.items() if sign in part.signs)
    if _batch_matters(part, log) and not sizes_listed and batch_limit(part, log) is None:
        message = "it has a global batch, and the sizes that divide that cannot be read from its command"
        yield Finding("unsafe", message, f"list them in {PREFIX}sizes")


def checkpoint_findings(part: Part, pods: int, resize: Method) -> Iterator[Finding]:
    """Whether a resize would lose its checkpoints. In place, only the library is known to need them in a new pod."""
    library = signs.LIBRARY in part.signs
    if resize == "in-place" and (not library or runs_alone(part)):
        return
    effect = "a restart would delete them" if resize == "restart" else "a new worker would not find them"
    # With several pods the library tests that they share the folder, which a webhook may well have mounted.
    on_disk = signs.IN_CONTAINER in part.signs and resize == "restart" and not (library and pods > 1)
    if on_disk or signs.IN_POD_VOLUME in part.signs:
        place = "on the container's disk" if on_disk else "in a volume that goes with its pod"
        yield Finding(
            "unsafe", f"its checkpoints are {place}, so {effect}", "keep them on a volume that all its pods mount"
        )
    if signs.NEW_FOLDER in part.signs:
        message = "each start deletes its checkpoint folder, or names a new one, so a resize would lose its training"
        yield Finding("unsafe", message, "keep the folder, and leave the time, the size and the pod out of its name")


def literal_sizes(part: Part) -> Iterator[str]:
    """Each number of nodes or processes that the script is told, and that no resize changes."""
    # A launcher sets these variables anew for its workers.
    variables = () if part.seen_launch else (signs.NODES_VARIABLE, signs.PROCESSES_VARIABLE)
    for sign in (signs.NODES, signs.PROCESSES, *variables):
        number, counts_nodes = part.signs.get(sign), sign in (signs.NODES, signs.NODES_VARIABLE)
        if number is not None and not (runs_alone(part) and number <= (1 if counts_nodes else per_pod(part))):
            unit = "number of nodes" if counts_nodes else "world size"
            yield f"its {sign if sign.isupper() else 'command'} fixes the {unit} at {number}"


def _batch_matters(part: Part, log: Log) -> bool:
    """Whether its global batch limits its sizes. The library splits one unevenly when live, or names the sizes."""
    live = part.launch is not None and part.launch.launcher is LIVE
    return signs.GLOBAL_BATCH in part.signs and not (live or log.sizes or runs_alone(part))


def batch_limit(part: Part, log: Log) -> Limit | None:
    """The sizes at which each data-parallel rank gets a whole number of micro batches. None if that is not known."""
    if not _batch_matters(part, log):
        return None
    numbers = [part.signs.get(sign, 1) for sign in (signs.GLOBAL_BATCH, signs.MICRO_BATCH, *signs.MODEL_PARALLEL)]
    if len(known := [number for number in numbers if number]) < len(numbers):
        return None
    batch, micro, per_model, each = known[0], known[1], prod(known[2:]), per_pod(part)
    pieces = 0 if batch % micro else batch // micro
    ranks = {rank for low in range(1, isqrt(pieces) + 1) if pieces % low == 0 for rank in (low, pieces // low)}
    pods = [rank * per_model // each for rank in ranks if rank * per_model % each == 0]
    return Limit(f"its global batch of {batch}", only=part.sizes_of(pods))


def per_pod(part: Part) -> int:
    """Its training processes. Unless a number is given there is taken to be one for each GPU."""
    return part.signs.get(signs.PER_POD) or max(gpus(shape_of(part.templates[-1].spec).requests), 1)
