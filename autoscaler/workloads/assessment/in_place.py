"""Whether a job survives a resize in place: its launcher's size, restarts and rendezvous, and its backoff limits."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from autoscaler.model.kube.pod import CRASH_LOOP, Pod
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Steps, steps
from autoscaler.workloads.findings import Computed, Finding, SetField, SetFlag, SetVariable
from autoscaler.workloads.launchers.command import Launch
from autoscaler.workloads.launchers.known import HOROVODRUN, LIVE, OWN_STORE, PORT
from autoscaler.workloads.launchers.shell import OPERATORS_HOST, SIZES, UNKNOWN
from autoscaler.workloads.part import LOOPBACK, Part, runs_alone, shared_run


def launcher_findings(part: Part, minimum: int, shrinks: int, pods: int) -> Iterator[Finding]:
    """What its launcher lacks for a resize in place. For one with a fixed size, also what it would lack with a range.

    `pods` is the number that trained when it was submitted.
    """
    if (run := shared_run(part)) is None:
        return
    launcher = run.launcher
    # An operator's variable is one number for want of a field, which the kind has asked for already.
    asked = launcher.nodes in run.variables and any(
        finding.in_place and finding.edits for finding in part.findings if finding.code == "not-elastic"
    )
    if run.get("standalone") is not None:
        message = f"{launcher.name} is standalone, so each worker trains alone"
        yield Finding("not-elastic", message, f"remove that, and {launcher.advice}")
    elif fixed := _fixed_size(run):
        # Any other number means that its pods are not one run, and a range would make them one.
        of_all = (
            pods > 1 and len(part.templates) == 1 and (run.nodes == (pods, pods) or run.get(launcher.nodes) in SIZES)
        )
        edits = (SetFlag(launcher.nodes, Computed.RANGE),) if launcher.takes_range and of_all else ()
        if launcher.nodes in run.flags or not asked:
            yield Finding("not-elastic", f"{launcher.name} {fixed}", launcher.advice, edits)
    else:
        for flag in (launcher.nodes, launcher.slots, *launcher.least, *launcher.most):
            if run.get(flag) == UNKNOWN:
                message = f"{launcher.name}'s --{flag} cannot be read, so it may not allow the job's sizes"
                value = "a range, MIN:MAX," if flag == "nnodes" else "its value"
                yield Finding("unsafe", message, f"write {value} in the command, or in a literal variable")
    if launcher.torch_rendezvous:
        yield from _restarts_left(part, run, shrinks)
        yield from _rendezvous(part, run, minimum)
    elif launcher is LIVE:
        yield from _rendezvous_host(part, "--endpoint", run.get("endpoint"), minimum)
    elif launcher is HOROVODRUN and run.is_elastic:
        yield from _of_horovod(run)


def _fixed_size(run: Launch) -> str | None:
    """Why the launcher runs at one size, in words that follow its name."""
    flag = run.launcher.nodes
    if run.is_elastic:
        return None
    if run.has_hosts:
        return "runs on a fixed list of hosts"
    if run.nodes:
        return f"is fixed at --{flag}={run.nodes[0]}" if run.get(flag) else f"has no --{flag}, so it runs on one node"
    if run.get(flag) in SIZES:
        return f"takes --{flag} from a variable that is one number, the job's size when the pod was created"
    if run.get(flag) and not run.launcher.takes_range:
        return f"takes one number for --{flag}"
    return run.launcher.one_size or None


def _restarts_left(part: Part, run: Launch, shrinks: int) -> Iterator[Finding]:
    """Whether its launcher has too few restarts left. Each shrink uses one, and the last is kept for a fault."""
    field, given = part.restarts_field or f"{run.launcher.name}'s --max-restarts", run.get("max-restarts")
    limit = run.number("max-restarts") or 0
    if given == UNKNOWN:
        message = f"{field} cannot be read, and by default the first shrink would kill the job"
    elif not limit:
        message = f"{field} is {'0' if given else 'not set'}, so the first shrink would kill the job"
    elif limit - shrinks < 2:
        effect = "use up its last restart" if limit > shrinks else "kill the job"
        message = (
            f"{field} is {limit}{f' and its shrinks have used {shrinks}' * bool(shrinks)}, so a shrink would {effect}"
        )
    else:
        return
    enough = max(100, 10 * limit)
    edit = SetField(steps(field), enough) if part.restarts_field else SetFlag("max-restarts", str(enough))
    yield Finding("unsafe", message, f"each shrink uses up one restart, so set it to {enough} or so", (edit,))


def _rendezvous(part: Part, run: Launch, minimum: int) -> Iterator[Finding]:
    """What keeps workers from joining or leaving torchrun's rendezvous."""
    name, backend = run.launcher.name, run.get("rdzv-backend")
    endpoint = run.get("rdzv-endpoint")
    host = endpoint or run.get("master-addr")
    if backend in (None, "static", UNKNOWN):
        state = "cannot be read, and by default" if backend == UNKNOWN else "is static, so"
        # Under c10d, the store is started by the pod that knows the host as its own name, which a Service's is not.
        names_a_pod = (
            host == OPERATORS_HOST or re.search(r"-[0-9]+$", host or "") or (host == UNKNOWN and part.first_host)
        )
        edits = (SetFlag("rdzv-backend", "c10d"),) if names_a_pod else ()
        change = "pass --rdzv-backend=c10d" + ", with worker 0's own name in --rdzv-endpoint" * (not edits)
        yield Finding("unsafe", f"{name}'s rendezvous {state} workers cannot join or leave", change, edits)
    if backend != "etcd" and not part.own_store:
        # With a shared store, rank 0 publishes its address in the first round only, and joiners wait for it.
        message = "since PyTorch 2.4, a worker that joins can time out and fail the job"
        yield Finding("unsafe", message, f"set {OWN_STORE}=1", (SetVariable(OWN_STORE, "1"),))
    if backend not in ("etcd", "etcd-v2"):
        if endpoint is None and host not in (None, UNKNOWN, *LOOPBACK):
            message, edit = f"{name} has no --rdzv-endpoint", SetFlag("rdzv-endpoint", Computed.ENDPOINT)
            yield Finding("unsafe", message, "point it at the host in --master-addr", (edit,))
        yield from _rendezvous_host(part, "--rdzv-endpoint", host, minimum)


def _rendezvous_host(part: Part, flag: str, host: str | None, minimum: int) -> Iterator[Finding]:
    """Whether the pod that hosts the rendezvous could be unreachable, or removed in a shrink."""
    if host in (None, UNKNOWN, *LOOPBACK):
        message = f"its {flag} cannot be read" if host == UNKNOWN else f"its {flag} names no other pod"
        edits = (SetFlag(flag[2:], f"{part.first_host}:{PORT}"),) if host == UNKNOWN and part.first_host else ()
        change = "point it at worker 0, by its name in DNS"
        yield Finding("unsafe", f"{message}, so its workers may not meet", change, edits)
    if part.order != "highest-index":
        # A Job that has to become an Indexed one has been told so.
        if not part.other_pods and not any(finding.code == "not-elastic" for finding in part.findings):
            yield Finding(
                "unsafe",
                "any worker may go in a shrink, even the one that hosts the rendezvous",
                "use an Indexed Job or a StatefulSet with the endpoint on index 0",
            )
        return
    prefix, _, index = (host or "").rpartition("-")
    name, role = part.workload.name, part.name.lower()
    # The start of a name is dropped where it cannot be read.
    ours = prefix in (start + end for start in (name, "") for end in ("", f"-{role}", f"-{role}-0"))
    if ours and host != index and index.isascii() and index.isdigit() and int(index) - part.first_index >= minimum:
        change = f"point the endpoint at {prefix}-{part.first_index}"
        yield Finding("unsafe", f"a shrink could remove {host}, which hosts the rendezvous", change)


def _of_horovod(run: Launch) -> Iterator[Finding]:
    if "reset-limit" in run.flags:
        yield Finding("unsafe", "horovodrun has a --reset-limit, and ends the job after so many resizes", "remove it")
    if "blacklist-cooldown-range" not in run.flags:
        message = "Horovod bars a removed worker's name for good, so one that is added again never trains"
        yield Finding("unsafe", message, "pass --blacklist-cooldown-range 10 100")


def failures_left(part: Part, workers: Sequence[Pod], failed: Sequence[Pod]) -> Iterator[Finding]:
    """Whether a backoff limit is nearly used up. A worker that stays may crash when its peers change."""
    for path, limit, left in _failure_limits(part, workers, failed):
        if left < 2:
            more = "one more failure" if left == 1 else "no more failures"
            message = f"{path[-1]} is {limit}, which leaves it {more}, and a worker may crash in a resize"
            edit = SetField(path, enough := max(100, 2 * limit))
            yield Finding("unsafe", message, f"raise it to {enough} or so", (edit,))


def last_resize_left(part: Part, workers: Sequence[Pod], failed: Sequence[Pod]) -> Reason | None:
    """Why it must not grow: after a growth that cost it a failure, it could not be made to give the workers back."""
    for path, limit, left in _failure_limits(part, workers, failed):
        if left == 2:
            message = f"{path[-1]} is {limit}, which leaves enough for a shrink only; raise it to let it grow"
            return Reason("unsafe", message)
    return None


def _failure_limits(part: Part, workers: Sequence[Pod], failed: Sequence[Pod]) -> Iterator[tuple[Steps, int, int]]:
    """The field and the value of each backoff limit, and how much of it is left."""
    if (backoff := part.backoff) is None or runs_alone(part):
        return
    # A job fails once its restarts reach the limit, and not once they pass it. Those of a worker in a crash loop are
    # left out, since undoing the growth that brought it may be all that saves the job.
    counted = workers if backoff.counts_restarts else ()
    restarts = sum(pod.restarts for pod in counted if not (pod.faults and pod.faults.waiting == CRASH_LOOP))
    by_index = Counter(pod.completion_index for pod in failed)
    for name, limit, used in (
        ("backoffLimit", backoff.limit, max(backoff.failures, restarts + bool(restarts))),
        ("backoffLimitPerIndex", backoff.limit_per_index, max(by_index.values(), default=0)),
    ):
        if limit is not None:
            yield (*backoff.path, name), limit, limit - used
