"""What a job's launcher and its failure limits say about its sizes, and about surviving a resize."""

from collections.abc import Iterator, Sequence

from autoscaler.model.reasons import Reason
from autoscaler.workloads.launchers.command import OWN_STORE, Launch
from autoscaler.workloads.launchers.known import HOROVODRUN
from autoscaler.workloads.launchers.shell import UNKNOWN
from autoscaler.workloads.part import Hazard, Limit, Part


def _shared_run(part: Part) -> Launch | None:
    """Its launcher, unless each pod is a training run of its own."""
    run = part.launch
    if run is None or run.get("standalone") is not None:
        return None
    if not run.launcher.nodes:
        return run if run.is_elastic or _has_hosts(run) else None
    # Pods that have no index and meet nowhere are copies, as of a server or of a worker on a queue.
    meet = run.get("rdzv-endpoint") not in (None, "localhost", "127")
    return None if run.nodes == (1, 1) and part.order != "highest-index" and not meet else run


def _has_hosts(run: Launch) -> bool:
    return any(flag in run.flags for flag in run.launcher.hosts)


def launcher_limit(part: Part) -> Limit | Reason | None:
    """The sizes that its launcher allows, or why it allows only one."""
    run = _shared_run(part)
    if run is None:
        return None
    launcher = run.launcher
    if launcher.elastic_with in run.flags:
        slots = run.number(launcher.slots) if launcher.slots else 1
        if not slots:
            return None
        least, most = run.number(*launcher.least), run.number(*launcher.most)
        low, high = None if least is None else -(-least // slots), None if most is None else most // slots
        source = f"{launcher.name}'s --{launcher.least[0]} and --{launcher.most[0]}"
    elif run.is_elastic and run.nodes:
        low, high = run.nodes
        source = f"{launcher.name}'s --{launcher.nodes}={run.get(launcher.nodes)}"
    elif fixed := _fixed_size(run):
        return Reason("not-elastic", f"{launcher.name} {fixed}; {launcher.advice}")
    else:
        return None
    # A launcher counts pods, a master's too. Whether the pods of one replica are in one run does not show, so the
    # range must hold either way.
    width, others = len(part.templates), part.other_agents
    return Limit(source, None if low is None else low - others, None if high is None else (high - others) // width)


def _fixed_size(run: Launch) -> str | None:
    flag = run.launcher.nodes
    if run.nodes:
        return f"is fixed at --{flag}={run.nodes[0]}" if run.get(flag) else f"has no --{flag}, so it runs on one node"
    if _has_hosts(run):
        return "runs on a fixed list of hosts"
    if run.get(flag) and ":" not in run.launcher.flags[flag]:
        return f"takes one number for --{flag}"
    return None


def hazards(part: Part, sizes: Sequence[int]) -> Iterator[Hazard]:
    run = _shared_run(part)
    dies = False
    if run is not None:
        name, flag = run.launcher.name, run.launcher.nodes
        if run.nodes is None and not run.is_elastic:
            yield Hazard(
                f"{name}'s --{flag} cannot be read from the template; see that its range covers the job's bounds"
            )
        if run.launcher.torch_rendezvous:
            dies = run.get("max-restarts") != UNKNOWN and not run.number("max-restarts")
            yield from _of_torchrun(part, run, dies, sizes[0])
        elif run.launcher is HOROVODRUN:
            yield from _of_horovod(part, run)
    elif part.launch and part.launch.get("standalone") is not None and part.order == "highest-index":
        yield Hazard(
            f"{part.launch.launcher.name} is standalone, so each worker trains alone; give it --nnodes=MIN:MAX"
        )
    if part.backoff_limit is not None and len(sizes) > 1:
        # Workers that a shrink removes are not counted as failures; survivors that crash are.
        crashes = sizes[-2] * len(part.templates) if dies else 1
        if crashes > part.backoff_limit:
            who = f"up to {crashes} workers that crash" if crashes > 1 else "one worker that crashes"
            yield Hazard(f"backoffLimit is {part.backoff_limit}, so {who} in a shrink would fail the job; raise it")


def _of_torchrun(part: Part, run: Launch, dies: bool, minimum: int) -> Iterator[Hazard]:
    name, backend = run.launcher.name, run.get("rdzv-backend")
    field = part.restarts_field or f"{name}'s --max-restarts"
    if dies:
        yield Hazard(
            f"{field} is {'0' if run.get('max-restarts') else 'not set'}, so the first shrink would kill "
            "the job; each shrink uses up one restart, so set it high, such as 100",
            fatal=True,
        )
    elif run.nodes and run.get("max-restarts") == UNKNOWN:
        yield Hazard(
            f"{field} cannot be read from the template; each shrink uses up one restart, so see that it is high"
        )
    if run.nodes and backend in (None, "static"):
        message = f"{name}'s rendezvous is static, so workers cannot join or leave; pass --rdzv-backend=c10d"
        yield Hazard(message, fatal=True)
    elif backend == "c10d":
        if not part.own_store:
            # With a shared store, rank 0 publishes its address in the first round only, and joiners wait for it.
            yield Hazard(f"since PyTorch 2.4, a worker that joins can time out and fail the job; set {OWN_STORE}=1")
        yield from _of_rendezvous_host(part, run.get("rdzv-endpoint") or "", minimum)


def _of_rendezvous_host(part: Part, host: str, minimum: int) -> Iterator[Hazard]:
    """The c10d store lives in the torchrun of one pod, and is lost with it."""
    if part.order != "highest-index":
        if not part.other_agents:
            yield Hazard(
                "any worker may go in a shrink, even the one that hosts the c10d rendezvous; "
                "use an Indexed Job or a StatefulSet with the endpoint on index 0, or the etcd backend"
            )
        return
    prefix, _, index = host.rpartition("-")
    name, role = part.workload.name, part.name.lower()
    ours = prefix in (name, f"{name}-{role}", f"{name}-{role}-0")
    if ours and index.isascii() and index.isdigit() and int(index) - part.first_index >= minimum:
        fix = f"point the endpoint at {prefix}-{part.first_index}"
        yield Hazard(f"a shrink could remove {host}, which hosts the rendezvous; {fix}", fatal=True)


def _of_horovod(part: Part, run: Launch) -> Iterator[Hazard]:
    if "reset-limit" in run.flags:
        limit = run.number("reset-limit")
        # The annotation shows that we have used up at least one reset.
        spent = limit is not None and limit <= (part.last_resize is not None)
        when = "the next resize" if spent else "a resize beyond that many"
        given = "is set" if limit is None else f"is {limit}"
        yield Hazard(f"horovodrun's --reset-limit {given}, so {when} would end the job; remove it", fatal=spent)
    if run.get("slots-per-host") == UNKNOWN:
        yield Hazard(
            "horovodrun's --slots-per-host cannot be read; see that --min-np and --max-np cover the job's bounds"
        )
    # Only a snapshot of the first release lacks the slots, and it lacks this flag whether or not it was given.
    if "slots-per-host" in run.flags and "blacklist-cooldown-range" not in run.flags:
        yield Hazard(
            "Horovod bars a removed worker's name for good, so one that is added again never trains; "
            "pass --blacklist-cooldown-range"
        )
