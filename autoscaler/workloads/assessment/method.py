"""Which method resizes a job, and whether a restart would start it at its new size, from its checkpoint."""

from collections.abc import Iterator

from autoscaler.model.job import Method
from autoscaler.workloads.assessment.training import literal_sizes
from autoscaler.workloads.fields.templates import WORKERS
from autoscaler.workloads.findings import Finding, FollowCount, SetFlag
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers import signs
from autoscaler.workloads.launchers.command import Launch
from autoscaler.workloads.launchers.shell import ONE_NUMBER, OWN_SIZE, PET_SIZE, SIZES, UNKNOWN
from autoscaler.workloads.options import JobOptions
from autoscaler.workloads.other_controllers import has_queue_label
from autoscaler.workloads.part import LOOPBACK, Part, shared_run


def has_one_size(kind: Kind, part: Part) -> bool:
    """Whether it is seen to train at the size that it is told when it starts."""
    if (run := shared_run(part)) is None:
        return kind.told_size(part) is not None or any(literal_sizes(part))
    may_be_range = run.get(run.launcher.nodes) == UNKNOWN and run.launcher.takes_range
    return not (run.is_elastic or may_be_range)


def method_of(kind: Kind, part: Part, options: JobOptions) -> Method:
    """Its method. For a job that cannot be resized yet, it is the one that takes the fewest changes."""
    if options.resize:
        return "restart" if options.resize == "restart" else "in-place"
    if not has_one_size(kind, part):
        return "in-place"
    codes = {finding.code for finding in restart_findings(kind, part)}
    if "not-resizable" in codes or ("kueue" in codes and kind.kueue != "requeues"):
        return "in-place"
    told = part.launch is not None and part.launch.get(part.launch.launcher.nodes) in _size_variables(kind, part)
    return "restart" if told or part.is_given_hosts or size_source(kind, part) else "in-place"


def restart_findings(kind: Kind, part: Part) -> Iterator[Finding]:
    """What keeps us from stopping it and starting it at another size, whatever its command is."""
    if not kind.restarts(part):
        yield Finding(
            "not-resizable",
            f"this {kind.spec.kind} cannot be stopped and started at another size",
            "give it a launcher with a range, or run it as a PyTorchJob, an Indexed Job, or an MPIJob with no deadline",
        )
    elif has_queue_label(part.workload):
        yield Finding("kueue", "Kueue suspends and resumes it, so we cannot restart it", "run it outside Kueue")
    elif part.own_claims:
        message = "each of its pods has volumes of its own, which a stop may delete and a new worker would lack"
        yield Finding("not-resizable", message, "keep its checkpoints on one volume that all its pods mount")
    elif (told := kind.told_size(part)) not in (None, str(part.size)):
        yield Finding("not-elastic", f"its pod template's {WORKERS} is {told}", f'set it to "{part.size}", its size')


def size_source(kind: Kind, part: Part) -> str:
    """From where its command could take its number of pods. Empty if a restart would update nothing."""
    if PET_SIZE in part.given_sizes:
        return "$(PET_NNODES), which its operator sets"
    return "" if kind.spec.parts else f"the pod's annotation {WORKERS}, by the downward API"


def _size_variables(kind: Kind, part: Part) -> tuple[str, ...]:
    """The values of a launcher's flag that would follow its size across a restart."""
    return (*part.given_sizes, OWN_SIZE) if kind.told_size(part) is not None else part.given_sizes


def size_findings(kind: Kind, part: Part, pods: int) -> Iterator[Finding]:
    """What would keep the old size after a restart. `pods` is the number that trained when it was submitted."""
    source = size_source(kind, part)
    change = f"take that from {source}" if source else "remove that, so that it takes its size from its operator"
    edits = (FollowCount(),) if source and pods > 1 else ()
    for run in filter(None, (shared_run(part), *part.other_launches)):
        if not run.is_elastic and not run.has_hosts and not run.launcher.nodes:
            cause = run.launcher.one_size or "is not told its size"
            yield Finding("not-elastic", f"{run.launcher.name} {cause}", "start each worker with torchrun instead")
        elif run.get("standalone") is not None:
            message = f"{run.launcher.name} is standalone, so each worker trains alone"
            yield Finding("not-elastic", message, "remove that flag, and give it its number of nodes and its rank")
        elif not run.is_elastic:
            for message, is_number in _stale_size(run, part, _size_variables(kind, part)):
                yield Finding("not-elastic", f"{run.launcher.name} {message}", change, edits * is_number)
        for flag in (run.launcher.nodes, run.launcher.processes):
            if run.get(flag) == UNKNOWN and not run.is_elastic:
                message = f"{run.launcher.name}'s --{flag} cannot be read, so it may not follow a restart"
                yield Finding("unsafe", message, change)
    for message in literal_sizes(part):
        yield Finding("not-elastic", message, change, edits)
    if part.seen_launch:
        yield from _added_worker_findings(part.seen_launch, part, pods)


def _stale_size(run: Launch, part: Part, following: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Each way in which a launcher would keep its old size, and whether that is a number which `--fix` can replace."""
    if run.has_hosts and not part.is_given_hosts:
        yield "runs on a fixed list of hosts", False
        return
    for flag in filter(None, (run.launcher.nodes, run.launcher.processes)):
        given = run.get(flag)
        if given in (*following, UNKNOWN) or (given is None and run.has_hosts):
            continue
        if given is None:
            yield f"has no --{flag}, so it is not told its size", False
        elif given in SIZES:
            variable = {ONE_NUMBER: "WORLD_SIZE", PET_SIZE: "PET_NNODES"}.get(given, WORKERS)
            yield f"takes --{flag} from {variable}, which a restart of this job does not set", False
        else:
            yield f"is fixed at --{flag}={given}", True


def _added_worker_findings(run: Launch, part: Part, pods: int) -> Iterator[Finding]:
    """Why added workers would not join. A job of two has shown that they meet, and that only one has rank 0."""
    launcher = run.launcher
    rank = part.signs.get(signs.RANK) or (run.number(launcher.rank) if pods <= part.other_pods + 1 else None)
    if launcher.rank and rank is not None and run.flags.get("rdzv-backend") in (None, "static"):
        edits = (SetFlag(launcher.rank, "$(RANK)"),) if ONE_NUMBER in part.given_sizes else ()
        message = f"{launcher.name} would give every added worker --{launcher.rank}={rank}"
        yield Finding("not-elastic", message, "take that from the pod's index", edits)
    host = run.get("rdzv-endpoint") or run.get("master-addr")
    if pods == 1 and launcher.torch_rendezvous and host in (None, *LOOPBACK):
        message = f"{launcher.name} names no other pod, so added workers would not meet"
        yield Finding("not-elastic", message, "point --master-addr at worker 0, by its name in DNS")
