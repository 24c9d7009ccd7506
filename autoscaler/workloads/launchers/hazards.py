"""What torchrun's flags and a job's failure limits say about surviving a resize."""

from collections.abc import Iterator, Sequence

from autoscaler.model.reasons import Reason
from autoscaler.workloads.launchers.command import OWN_STORE, UNKNOWN, Torchrun
from autoscaler.workloads.part import Limit, Part


def _shared_run(part: Part) -> Torchrun | None:
    """Its torchrun, unless each pod is a training run of its own."""
    run = part.torchrun
    if run is None or run.standalone:
        return None
    # Pods that have no index and meet nowhere are copies, as of a server or of a worker on a queue.
    alone = run.nodes == (1, 1) and part.order != "highest-index" and run.rdzv_endpoint in ("", "localhost", "127")
    return None if alone else run


def launcher_limit(part: Part) -> Limit | Reason | None:
    """The sizes that `--nnodes` allows, or why it allows only one."""
    run = _shared_run(part)
    if run is None or run.nodes is None:
        return None
    low, high = run.nodes
    if low == high:
        return Reason("not-elastic", f"torchrun is fixed at --nnodes={low}; give it a range, --nnodes=MIN:MAX")
    # torchrun counts pods, a master's too. Whether the pods of one replica are in one run does not show, so the
    # range must hold either way.
    width, others = len(part.templates), part.other_agents
    return Limit(f"torchrun's --nnodes={run.nnodes}", low - others, (high - others) // width)


def hazards(part: Part, sizes: Sequence[int]) -> Iterator[str]:
    run = _shared_run(part)
    dies = run is not None and run.max_restarts != UNKNOWN and not int(run.max_restarts or 0)
    if run is not None:
        if run.nodes is None:
            yield "torchrun's --nnodes cannot be read from the template; see that its range covers the job's bounds"
        if dies:
            yield (
                f"{part.restarts_field} is {'0' if run.max_restarts else 'not set'}, so the first shrink would kill "
                "the job; each shrink uses up one restart, so set it high, such as 100"
            )
        if run.nodes and run.rdzv_backend in ("", "static"):
            yield "torchrun's rendezvous is static, so workers cannot join or leave; pass --rdzv-backend=c10d"
        elif run.rdzv_backend == "c10d":
            if not run.own_store:
                # With a shared store, rank 0 publishes its address in the first round only, and joiners wait for it.
                yield f"since PyTorch 2.4, a worker that joins can time out and fail the job; set {OWN_STORE}=1"
            if warning := _rendezvous(part, run.rdzv_endpoint, sizes[0]):
                yield warning
    if part.backoff_limit is not None and len(sizes) > 1:
        # Workers that a shrink removes are not counted as failures; survivors that crash are.
        crashes = sizes[-2] * len(part.templates) if dies else 1
        if crashes > part.backoff_limit:
            who = f"up to {crashes} workers that crash" if crashes > 1 else "one worker that crashes"
            yield f"backoffLimit is {part.backoff_limit}, so {who} in a shrink would fail the job; raise it"


def _rendezvous(part: Part, host: str, minimum: int) -> str | None:
    """The c10d store lives in the torchrun of one pod, and is lost with it."""
    if part.order != "highest-index":
        if part.other_agents:
            return None
        return (
            "any worker may go in a shrink, even the one that hosts the c10d rendezvous; "
            "use an Indexed Job or a StatefulSet with the endpoint on index 0, or the etcd backend"
        )
    prefix, _, index = host.rpartition("-")
    name, role = part.workload.name, part.name.lower()
    ours = prefix in (name, f"{name}-{role}", f"{name}-{role}-0")
    if ours and index.isdigit() and int(index) - part.first_index >= minimum:
        return (
            f"a shrink could remove {host}, which hosts the rendezvous; "
            f"point the endpoint at {prefix}-{part.first_index}"
        )
    return None
