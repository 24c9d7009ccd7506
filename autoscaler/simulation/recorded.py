"""Replays a recording: its jobs as a trace, on its nodes, and again with the assumed curves worse and better."""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.kube.pod_spec import PodSpec, Toleration
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.model.status import Curve
from autoscaler.model.times import format_duration
from autoscaler.recording.file import reading_recording
from autoscaler.recording.report import WITHIN, Period, period_of, read_jobs
from autoscaler.recording.samples import NODE_NAME, JobFacts, NodeGroupSample, parse_curve, selected_keys, selectors_of
from autoscaler.simulation.replay import Background
from autoscaler.simulation.results import Simulation
from autoscaler.simulation.trace import TraceJob
from autoscaler.sources.decode import collect
from autoscaler.speed.curve import DEFAULT_EXPONENT, estimate, expected_speed
from autoscaler.workloads.jobs import find_jobs

CurveSource = Literal["measured", "declared", "assumed", "fixed"]
_EXPONENTS = (0.5, DEFAULT_EXPONENT, 1.0)
_POINTS = 32
_LEAST_SECONDS = 1e-3
_LATE = 30
"""Seconds by which a recorded time may be out. A resize that seems to come this long before a save followed it."""


class _Row(NamedTuple):
    """A row of `sizes`."""

    since: float
    size: int
    workers: int
    skipped: int
    until: float


class RecordedJob(NamedTuple):
    """What a replay needs of one job. Times are from the start of the recording."""

    name: str
    facts: JobFacts
    submit: float
    seconds: dict[int, float]
    """Of training, by its number of workers."""
    source: CurveSource
    cut: bool
    """It began before the recording or outlasted it, so only a part of its work is known."""
    spec: PodSpec | None
    """Its workers' selectors and tolerations, if they are known."""
    running_with: int
    """The workers that it had when the recording began. 0 if it came later."""

    def trace_job(self, exponent: float, *, with_team: bool) -> TraceJob:
        """A trace's worker is one pod. Where the curve is assumed, speed is size to the power of `exponent`."""
        facts, pods = self.facts, max(self.facts.pods, 1)
        most = max(self.seconds)  # It is not made to wait for more workers than it ever had.
        low, high = (most, most) if self.source == "fixed" else (min(facts.minimum, most), facts.maximum)
        curve = self._curve(max(high, *self.seconds), exponent)
        return TraceJob(
            name=self.name,
            submit=self.submit,
            work=sum(seconds * expected_speed(curve, workers) for workers, seconds in self.seconds.items()),
            replicas=min(max(self.running_with or min(facts.submitted, most), low), high) * pods,
            minimum=low * pods,
            maximum=high * pods,
            cpu=f"{facts.millicores // pods}m",
            memory=str(facts.memory // pods),
            gpu=-(-facts.gpus // pods),
            throughput=tuple((size * pods, speed) for size, speed in curve),
            team=facts.team if with_team else "",
            spec=self.spec,
            running=bool(self.running_with),
        )

    def _curve(self, most: int, exponent: float) -> Curve:
        declared = parse_curve(self.facts.declared)
        if self.source == "measured":
            return estimate(parse_curve(self.facts.measured), declared, most)
        if self.source == "declared":
            return declared
        sizes = {*range(1, min(most, _POINTS) + 1), *(round(most ** (i / _POINTS)) for i in range(_POINTS + 1))}
        return tuple((size, size**exponent) for size in sorted(sizes))


def recorded_jobs(db: sqlite3.Connection, period: Period, settings: Settings) -> tuple[list[RecordedJob], int]:
    """In order of arrival, and how many were left out because no worker of theirs ever had a node."""
    facts = read_jobs(db)
    ended = {job for (job,) in db.execute("SELECT id FROM jobs WHERE ended IS NOT NULL")}
    query = f"""SELECT job, max(since, :since), size, workers, action = 'skip', coalesce(until, :until) FROM sizes
        WHERE {WITHIN} ORDER BY job, since"""
    found, never_ran = [], 0
    for job, group in groupby(db.execute(query, period.bounds), key=lambda row: row[0]):
        rows = msgspec.convert([row[1:] for row in group], list[_Row])
        if job not in facts or not (seconds := _training(rows, settings, period.since)):
            never_ran += 1
            continue
        known = facts[job]
        # It was not asking for room while it was suspended or queued.
        first = next(row for row in rows if row.workers or not row.skipped)
        running_with = first.workers if first.since <= period.since else 0
        cut = job not in ended or bool(running_with)
        spec = msgspec.json.decode(known.selectors, type=PodSpec) if known.selectors else None
        submit = first.since - period.since
        found.append(
            RecordedJob(known.full_name, known, submit, seconds, _source(known, rows), cut, spec, running_with)
        )
    found.sort(key=lambda job: (job.submit, job.facts.created, job.name))
    return list(_named_apart(found)), never_ran


def _training(rows: Sequence[_Row], settings: Settings, began: float) -> dict[int, float]:
    """As in a replay, each start or resize since the recording `began` pauses it, and a resize loses unsaved work.

    Through a gap it is taken to have kept its size.
    """
    seconds, interval = dict[int, float](), settings.checkpoint_interval
    spans = zip(rows, [*(row.since for row in rows[1:]), rows[-1].until], strict=True)
    stretches = [list(alike) for _, alike in groupby(spans, key=lambda span: span[0].workers and span[0].size)]
    for stretch in (stretch for stretch in stretches if stretch[0][0].workers):
        start, end = stretch[0][0].since, stretch[-1][1]
        resumes = start + settings.restart_cost * (start > began)
        if interval and stretch is not stretches[-1]:
            end = min(end, resumes + (end - resumes + _LATE) // interval * interval)
        for row, until in stretch:
            trained = max(min(until, end) - max(row.since, resumes), _LEAST_SECONDS)
            seconds[row.workers] = seconds.get(row.workers, 0) + trained
    return seconds


def _source(facts: JobFacts, rows: Sequence[_Row]) -> CurveSource:
    if facts.minimum >= facts.maximum or all(row.skipped for row in rows):
        return "fixed"
    # A speed at one size says nothing of a curve's shape.
    return "measured" if len(parse_curve(facts.measured)) > 1 else "declared" if facts.declared else "assumed"


def _named_apart(jobs: Sequence[RecordedJob]) -> Iterator[RecordedJob]:
    seen = Counter[str]()
    for job in jobs:
        seen[job.name] += 1
        yield job if seen[job.name] == 1 else job._replace(name=f"{job.name} ({seen[job.name]})")


def recorded_nodes(db: sqlite3.Connection, wanted: set[str]) -> tuple[list[NodeGroupSample], set[str]]:
    """The nodes of one hour, and the label keys that were recorded of them.

    Of the hours that have most of the `wanted` keys, it is the median, by the GPUs that other pods left.
    """
    rows = db.execute("SELECT hour, label_keys FROM nodes ORDER BY free_gpus, hour")
    keys = {hour: wanted & msgspec.json.decode(text or "[]", type=set[str]) for hour, text in rows}
    most = max(map(len, keys.values()), default=0)
    if not (hours := [hour for hour, found in keys.items() if len(found) == most]):
        return [], set()
    (packed,) = db.execute("SELECT groups FROM nodes WHERE hour = ?", [hour := hours[len(hours) // 2]]).fetchone()
    return msgspec.json.decode(zlib.decompress(packed), type=list[NodeGroupSample]), keys[hour]


def cluster_of(groups: Sequence[NodeGroupSample], settings: Settings) -> Cluster:
    """One pod on each node stands for all the other pods there."""

    def manifests() -> Iterator[dict[str, Any]]:
        for number, group in enumerate(alike for alike in groups for _ in range(alike.nodes)):
            labels = dict(group.labels)
            name = labels.pop(NODE_NAME, f"node-{number:05}")
            allocatable = _amounts(group.millicores, group.memory, group.gpus) | {"pods": str(group.pods)}
            node = {"spec": {"taints": msgspec.to_builtins(group.taints)}, "status": {"allocatable": allocatable}}
            yield {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, **node}
            if held := _amounts(group.held_millicores, group.held_memory, group.held_gpus):
                spec = {"nodeName": name, "containers": [{"resources": {"requests": held}}]}
                yield {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": {"name": name, "namespace": "other"},
                    "spec": spec,
                }

    return collect(manifests(), settings)


def moved_to(snapshot: Cluster, settings: Settings, jobs: Sequence[RecordedJob]) -> tuple[Cluster, list[RecordedJob]]:
    """The cluster without the jobs' workers, which would be there twice, and the jobs as they are to run on it.

    A job that runs there keeps its room from the pods that wait, and has the selectors and requests of its pods. One
    whose tolerations are not known gets those that let it onto any usable node.
    """
    keys = {(job.facts.namespace, job.facts.name, job.facts.kind, job.facts.part) for job in jobs}
    workers = {
        key: job.workers
        for job in find_jobs(snapshot, settings)[0]
        if (key := (job.key.namespace, job.key.name, job.key.kind, job.key.part)) in keys and job.workers
    }
    background = Background(snapshot)
    cluster = background.cluster
    if background.left_out:
        cluster.warnings.append(f"Waiting pods of the cluster that fit no node were left out: {background.left_out:,}.")
    for pod in (pod for pods in workers.values() for pod in pods):
        cluster.remove(cluster.pod(pod.namespace, pod.name) or pod)
    taints = {taint.key for node in cluster.nodes.values() if node.usable for taint in node.taints}
    anywhere = PodSpec(tolerations=tuple(Toleration(key, "Exists") for key in sorted(taints)))

    def spec_of(job: RecordedJob) -> PodSpec:
        if not (pods := workers.get((job.facts.namespace, job.facts.name, job.facts.kind, job.facts.part))):
            return job.spec or anywhere
        spec = max(pods, key=lambda pod: bool(pod.node)).shape.spec
        # A replay allocates no claims, and gives a replica of several pods their mean.
        containers = () if spec.resource_claims or job.facts.pods > 1 else spec.containers
        return replace(selectors_of(spec), containers=tuple(replace(each, ports=()) for each in containers))

    return cluster, [job._replace(spec=spec_of(job)) for job in jobs]


def _amounts(millicores: int, memory: int, gpus: int) -> dict[str, str]:
    amounts = ("cpu", millicores, "m"), ("memory", memory, ""), ("nvidia.com/gpu", gpus, "")
    return {name: f"{amount}{unit}" for name, amount, unit in amounts if amount}


class Assumption(msgspec.Struct, frozen=True):
    """What each policy comes to if a job with no curve runs at its size to this power."""

    exponent: float
    mean_completion_s: dict[str, float | None]
    completion_vs_static: dict[str, float | None]


class Curves(msgspec.Struct, frozen=True):
    """Where the jobs' speeds came from."""

    jobs: dict[str, list[str]]
    """By source: `measured`, `declared`, `assumed`, or `fixed` for a job that is never resized."""
    assumed_share: float
    """Of the recorded GPU time, or of the workers' time where there are no GPUs."""
    assumptions: list[Assumption]
    """Empty if no curve was assumed."""


class RecordedSimulation(Simulation, frozen=True, kw_only=True):
    """A simulation of a recording, which also says what it assumed."""

    curves: Curves


class Recording(NamedTuple):
    """All that a replay reads of the file."""

    jobs: list[RecordedJob]
    nodes: list[NodeGroupSample]
    warnings: list[str]


def read_recording(path: str, settings: Settings) -> Recording:
    with reading_recording(path) as db:
        period = period_of(db, path)
        jobs, never_ran = recorded_jobs(db, period, settings)
        for job in jobs:
            job.trace_job(DEFAULT_EXPONENT, with_team=False)  # So that a damaged curve is reported as damage.
        cooldown, restart_cost = db.execute("SELECT cooldown, restart_cost FROM sessions ORDER BY id DESC").fetchone()
        if not jobs:
            raise InputError(f"{path}: has no job that opted in and ran, so there is nothing to replay")

        keys = {job.name: selected_keys(job.spec) for job in jobs if job.spec}
        nodes, recorded = recorded_nodes(db, set[str]().union(*keys.values()))
        jobs = [job if keys.get(job.name, recorded) <= recorded else job._replace(spec=None) for job in jobs]

        def warnings() -> Iterator[str]:
            if unknown := [job.name for job in jobs if job.spec is None]:
                yield (
                    f"The selectors and tolerations of {listed(unknown)} were not recorded, so the replay may grow "
                    "a job onto nodes that it cannot use."
                )
            if cut := sum(job.cut for job in jobs):
                yield f"Jobs that began before the recording or outlasted it have only their recorded work: {cut:,}."
            if never_ran:
                yield f"Jobs of which no worker ever had a node were left out: {never_ran:,}."
            if seconds := round(sum(until - since for since, until in period.gaps())):
                yield f"Nothing was recorded for {format_duration(seconds)}; jobs are taken to have kept their sizes."
            if (cooldown, restart_cost) != (settings.cooldown, settings.restart_cost):
                flags = f"--cooldown {format_duration(cooldown)} --restart-cost {format_duration(restart_cost)}"
                yield f"It was recorded with other settings ({flags}); give the same --config to replay with those."

        return Recording(jobs, nodes, list(warnings()))


def compare_recorded(
    recording: Recording, settings: Settings, compare: Callable[[Sequence[TraceJob]], Simulation]
) -> RecordedSimulation:
    jobs = recording.jobs
    assumed = [job for job in jobs if job.source == "assumed"]
    results = {
        exponent: compare([job.trace_job(exponent, with_team=bool(settings.teams)) for job in jobs])
        for exponent in (_EXPONENTS if assumed else [DEFAULT_EXPONENT])
    }
    any_gpus = any(job.facts.gpus for job in jobs)

    def use(some: Sequence[RecordedJob]) -> float:
        return sum(n * t * (job.facts.gpus if any_gpus else 1) for job in some for n, t in job.seconds.items())

    curves = Curves(
        {source: [job.name for job in jobs if job.source == source] for source in get_args(CurveSource)},
        use(assumed) / use(jobs),
        [_assumption(exponent, result) for exponent, result in results.items() if assumed],
    )
    fields = msgspec.structs.asdict(results[DEFAULT_EXPONENT])
    fields["warnings"] = [*fields["warnings"], *recording.warnings]
    return RecordedSimulation(**fields, curves=curves)


def _assumption(exponent: float, simulation: Simulation) -> Assumption:
    results = simulation.policies.items()
    return Assumption(
        exponent,
        {policy: result.mean_completion_s for policy, result in results},
        {policy: result.completion_vs_static for policy, result in results},
    )
