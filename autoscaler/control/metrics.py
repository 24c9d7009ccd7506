"""/metrics, /healthz and /readyz. Figures are read from the loop when asked for, so a job that is gone leaves none."""

import socket
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from autoscaler.control.gains import GainAccounts
from autoscaler.control.loop import Loop
from autoscaler.control.reconciler import Reconciler
from autoscaler.model.errors import InputError
from autoscaler.model.job import Job
from autoscaler.model.plan import Plan
from autoscaler.model.quantity import CPU
from autoscaler.model.reasons import GrowthLimit, ShrinkCause
from autoscaler.recording.samples import parse_curve
from autoscaler.speed.curve import change

_JOB = ("namespace", "kind", "name", "part")
# Prometheus's increase() cannot see the first step of a series that starts at 1.
_NO_RESIZES = {("grow", code): 0 for code in get_args(GrowthLimit)} | {("shrink", c): 0 for c in get_args(ShrinkCause)}
_JOB_OF_TEAM, _TEAM = ("namespace", "kind", "name", "part", "team"), ("team", "namespace")
_BY_JOB_TOO = {
    "extra_gpu_seconds": "GPU time held above the submitted size.",
    "yielded_gpu_seconds": "GPU time given up below the submitted size.",
    "lost_gpu_seconds": "GPU time that resizes have cost in stalls and lost work, measured or else estimated.",
}


class _LoopCollector(Collector):
    """The loop whose figures are served."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def collect(self) -> Iterable[Metric]:
        loop, reconciler = self._loop, self._loop.reconciler
        yield _gauge("ready", "1 while its view of the cluster is current.", {(): loop.ready})
        yield _gauge("leader", "1 if this process makes the resizes.", {(): loop.apply and loop.state == "active"})
        yield _counter("plans", "Plans made.", {(): reconciler.plans})
        yield _counter("planning_seconds", "Time spent making plans.", {(): reconciler.planning_seconds})
        # Copied first, in one step, since the loop's thread may add a key at any time.
        yield _counter("resizes", "Resizes made.", _NO_RESIZES | dict(reconciler.resizes), "action", "reason")
        errors = {(cause,): loop.backend.errors[cause] for cause in ("outdated", "failed")}
        yield _counter("write_errors", "Resizes that did not land.", errors, "cause")
        faults = {(kind,): count for kind, count in dict(loop.informer.faults).items()}
        yield _counter("read_errors", "Lists and watches that failed.", faults, "kind")
        unreadable = {key[1:]: 1 for key in dict(loop.informer.cluster.unreadable)}
        yield _gauge(
            "unreadable_objects", "1 for each object that cannot be read.", unreadable, "kind", "namespace", "name"
        )
        writes = {(outcome,): loop.backend.stores[outcome] for outcome in ("ok", "outdated", "failed")}
        yield _counter("observation_writes", "Writes of a job's status or measurements alone.", writes, "outcome")
        if loop.sampler:
            reads = dict(loop.sampler.reads)
            yield _counter("speed_reads", "Queries of Prometheus and reads of pod logs.", reads, "source", "outcome")
        yield from _of_gains(loop.gains)
        if loop.state == "active" and (plan := reconciler.plan):
            yield from _of_plan(plan)
            stopped = {(j.key.namespace, j.key.kind, j.key.name, j.key.part): 1 for j in _not_started(reconciler)}
            yield _gauge(
                "job_stopped", "1 for a job that we have restarted, while its pods lack nodes.", stopped, *_JOB
            )
            unjudged = {(namespace,): count for namespace, count in loop.unjudged.by_namespace.items()}
            text = "Pods that cannot be judged, and wait while jobs are above their minimums."
            yield _gauge("unjudged_pods", text, unjudged, "namespace")


def _not_started(reconciler: Reconciler) -> Iterator[Job]:
    return (job for job in reconciler.statuses if job.stopped or (job.was_restarted and job.lacks_nodes))


def _of_plan(plan: Plan) -> Iterator[Metric]:
    loads = {(name,): load for name, load in plan.load.items()}
    yield _gauge("load_ratio", "Requested over allocatable.", {k: v.before for k, v in loads.items()}, "resource")
    yield _gauge("max_load_ratio", "The ceiling on load.", {k: v.max for k, v in loads.items()}, "resource")
    jobs = {(job.namespace, job.kind, job.name, job.part): job for job in plan.jobs}
    for name, field, text in (
        ("job_replicas", "current", "A job's size."),
        ("job_target_replicas", "target", "The size that the plan gives it."),
        ("job_min_replicas", "min", "Its minimum."),
        ("job_max_replicas", "max", "Its maximum."),
    ):
        sizes = {key: getattr(job, field) for key, job in jobs.items()}
        yield _gauge(name, text, {key: size for key, size in sizes.items() if size is not None}, *_JOB)
    reasons = {(*key, job.action, job.reason): 1 for key, job in jobs.items()}
    yield _gauge("job_info", "What the plan does with a job, and why.", reasons, *_JOB, "action", "reason")
    for name, field, text in (
        ("team_use", "before", "What a team's pods request, in cores, bytes or devices."),
        ("team_share", "share", "What it would have if every team wanted all it could get."),
        ("team_borrowed", "borrowed", "What the plan leaves it beyond its share."),
    ):
        amounts = {(t.name, r): n / 1000 if r == CPU else n for t in plan.teams for r, n in getattr(t, field).items()}
        yield _gauge(name, text, amounts, "team", "resource")
    paused = {("", "all"): 0} | {(p.namespace or "", "growth" if p.growth_only else "all"): 1 for p in plan.pauses}
    yield _gauge("paused", "1 for each pause. The cluster's has no namespace.", paused, "namespace", "resizes")
    wanted = {(reserve.name,): reserve.count * reserve.active for reserve in plan.reserves}
    yield _gauge("reserve_pods", "Pods that a reserve is for; 0 outside its hours.", wanted, "reserve")
    free = {(reserve.name,): reserve.before for reserve in plan.reserves}
    yield _gauge("reserve_free_pods", "How many of them would have room.", free, "reserve")
    waiting = Counter(dict.fromkeys([("fits",), ("helped",), ("unplaceable",)], 0))
    for line in plan.waiting:
        waiting[line.status,] += line.count
    yield _gauge("waiting_pods", "Pods that have no node yet.", dict(waiting.items()), "status")


def _of_gains(accounts: GainAccounts) -> Iterator[Metric]:
    """Runs on another thread, so it copies each dict in one step."""
    sample, since = accounts.sample, accounts.waiting_since
    teams, totals = dict(accounts.ledger.teams), dict(accounts.ledger.jobs)
    for field, text in (
        *_BY_JOB_TOO.items(),
        ("waited_pods", "Pods that have had to wait for room."),
        ("wait_seconds", "The time that pods have waited for room."),
    ):
        yield _counter(field, text, {key: getattr(own, field) for key, own in teams.items()}, *_TEAM)
    yield _counter("team_resizes", "Resizes.", {key: own.resizes for key, own in teams.items()}, *_TEAM)
    if accounts.recorder:
        yield _gauge("recording", "0 while --record cannot write.", {(): accounts.recorder.store.healthy})
    if not sample:
        return
    keys = {n: (f.namespace, f.kind, f.name, f.part, f.team) for n, (f, _, _) in sample.jobs.items() if n in totals}
    for field, text in (*_BY_JOB_TOO.items(), ("resizes", "A job's resizes.")):
        yield _counter(f"job_{field}", text, {key: getattr(totals[n], field) for n, key in keys.items()}, *_JOB_OF_TEAM)
    jobs = {key: sample.jobs[number] for number, key in keys.items()}
    gains = {k: change(parse_curve(f.measured), f.submitted, holding.size) for k, (f, holding, _) in jobs.items()}
    costs = {keys[number]: cost for number, cost in dict(accounts.last_cost).items() if number in keys}
    for name, text, values in (
        ("stall_seconds", "How long its last measured resize stopped it.", {k: c.stall_s for k, c in costs.items()}),
        ("lost_work_seconds", "The work that that resize lost.", {k: c.lost_s for k, c in costs.items()}),
        ("gpus", "The GPUs that a job's workers hold.", {k: job.holding.gpus for k, job in jobs.items()}),
        ("extra_gpus", "Those above its submitted size.", {k: job.holding.extra_gpus for k, job in jobs.items()}),
        ("planned_gpus", "What a dry run would add.", {k: job.decision.planned_gpus for k, job in jobs.items()}),
        ("speedup_ratio", "How much faster it was measured to be than at its submitted size.", gains),
    ):
        yield _gauge(f"job_{name}", text, {k: value for k, value in values.items() if value is not None}, *_JOB_OF_TEAM)
    longest = dict.fromkeys(teams, 0.0)
    for number, pod in sample.waiting.items():
        longest[pod[:2]] = max(longest.get(pod[:2], 0), accounts.now - since.get(number, accounts.now))
    yield _gauge("longest_wait_seconds", "Of the pods that wait for room now.", longest, *_TEAM)


def _gauge(name: str, text: str, samples: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"autoscale_{name}", text, labels=labels), samples)


def _counter(name: str, text: str, samples: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"autoscale_{name}", text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Mapping[Sequence[str], float]) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family


@contextmanager
def serving(loop: Loop, host: str, port: int) -> Iterator[int]:
    """Gives the port, which the system picks if it is 0."""
    registry = CollectorRegistry()
    registry.register(_LoopCollector(loop))
    ProcessCollector(registry=registry)

    class Handler(MetricsHandler):
        """Answers the three routes."""

        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    super().do_GET()
                case "/healthz":
                    self.answer(*((200, b"ok\n") if loop.alive else (500, b"stuck\n")))
                case "/readyz":
                    self.answer(200 if loop.ready else 503, f"{loop.state}\n".encode())
                case _:
                    self.answer(404, b"Try /metrics, /healthz or /readyz.\n")

        def answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    # With no host, every address of both families: a pod may have only one of them.
    everywhere = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=everywhere)
    except OSError as error:
        cause = str(error.strerror).partition(" (while attempting")[0]
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}. Choose another address with --listen, or `off`."
        ) from None
    with ThreadingHTTPServer((host, port), Handler.factory(registry), bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.shutdown()
