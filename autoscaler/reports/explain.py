"""What `autoscale explain` says of a job or a pod, and `autoscale history` of a job's resizes, for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from autoscaler.explain.own_object import PartialExplanation
from autoscaler.explain.pod import PodExplanation
from autoscaler.explain.result import Cost, Explanation, Loss, Miss, Nodes, Suggestion, WorkerPod
from autoscaler.model.history import History, PastResize
from autoscaler.model.plan import Waiting
from autoscaler.model.quantity import CPU, PODS, format_amount, format_resources, resource_order
from autoscaler.model.reasons import listed
from autoscaler.planning.policies.policy import policy_named
from autoscaler.reports.console import Labelled, notes, sections, styled
from autoscaler.reports.plan import summary
from autoscaler.reports.plan.tables import queue_sentence, reserve_sentence, team_sentence
from autoscaler.reports.table import Cell, Table
from autoscaler.reports.text import change, counted, faster, growth_outcome, span

_LABEL = 12
_MOST_REASONS = _MOST_HOLDERS = 8
_LAST_RESIZES = 3


def explanation_table(answer: Explanation) -> RenderableType:
    """The changes come last, where they are still on the screen."""
    several = len(answer.pods) > 1 or any(pod.count > 1 for pod in answer.pods)
    parts: list[Iterator[RenderableType]] = []
    for number, pod in enumerate(answer.pods, 1):
        name = f"pod {chr(ord('A') + (number - 1) % 26)}" if len(answer.pods) > 1 else "pod" if several else ""
        parts += [_cost(pod, name), _nodes(pod, name)]
    return sections(
        notes("PAUSED", "bold red", [pause.message for pause in answer.pauses], None),
        _decision(answer, several),
        _last_resizes(answer.history),
        *parts,
        notes("UNSAFE", "bold red", answer.job.dangers),
        notes("Warning", "yellow", [text for text in answer.warnings if text not in answer.job.dangers], 10),
        _changes(answer),
    )


def partial_table(answer: PartialExplanation) -> RenderableType:
    job, facts = answer.job, []
    if job.min is not None:
        facts.append(_fact("Bounds", f"{job.min:,} to {job.max:,}, from {answer.bounds_from}"))
    if answer.ready is not None:
        facts.append(_fact("Ready", f"{answer.ready:,} of {job.current:,}"))
    facts += (
        _fact("" if number else "Stopped by", f"{obstacle.message} ({obstacle.reason})")
        for number, obstacle in enumerate(answer.obstacles)
    )
    name = f"{job.namespace}/{job.name}:{job.part}".removesuffix(":")
    gpus = f" ({counted(job.gpus.current, 'GPU')})" if job.gpus.current else ""
    return sections(
        [styled(f"{job.kind} {name} has {counted(job.current, 'worker')}{gpus}.", "bold")],
        facts,
        _last_resizes(answer.history),
        notes("Warning", "yellow", answer.warnings, None),
    )


def _fact(label: str, text: str, style: str = "bold") -> Labelled:
    return Labelled(label.ljust(_LABEL), text, style)


def _decision(answer: Explanation, several: bool) -> Iterator[RenderableType]:
    job = answer.job
    did = {
        "grow": f"grows from {job.current:,} to {counted(job.target, 'worker')}",
        "shrink": f"shrinks from {job.current:,} to {counted(job.target, 'worker')}",
        "hold": f"stays at {counted(job.target, 'worker')}",
        "skip": "is left alone" + (f", at {counted(job.current, 'worker')}" if job.current else ""),
    }
    gpus = summary.gpus_aside(job)
    pending = f", {answer.without_room:,} of them with no room" if answer.without_room else ""
    yield styled(f"{job.kind} {job.key} {did[job.action]}{gpus}{pending}.", "bold")
    if answer.taken_at:
        yield styled(f"Snapshot of {answer.taken_at}.", "dim")
    yield styled("")
    if job.min is not None:
        allowed = f"{job.min:,} to {job.max:,}" + (f" in steps of {answer.step}" if answer.step > 1 else "")
        yield _fact("Bounds", f"{', '.join(map(str, answer.sizes)) or allowed}, from {answer.bounds_from}")
    if job.phase != "Steady":
        yield _fact("Phase", job.phase)
    if answer.team:
        yield _fact("Team", team_sentence(answer.team))
    yield from (_fact("Reserve", reserve_sentence(reserve)) for reserve in answer.reserves if reserve.active)
    if answer.queue:
        yield _fact("Queue", queue_sentence(answer.queue))
    if job.priority:
        yield _fact("Priority", str(job.priority))
    if several:
        yield _fact("A worker", f"is {sum(pod.count for pod in answer.pods)} pods: {format_resources(job.requests)}")
    if job.placements:
        yield _fact("Room on", listed([f"{node} ({count})" for node, count in job.placements.items()]))
    if answer.takes_from:
        yield _fact("Takes from", _losses(answer.takes_from))
    if job.removes:
        yield _fact("Removes", listed(job.removes))
    first = "Why" if job.action in ("skip", "shrink") else "Stopped by"
    for number, obstacle in enumerate(answer.obstacles):
        label = first if number == 0 else "Also" if number == 1 else ""
        yield _fact(label, f"{obstacle.message} ({obstacle.reason})")
    if _shows_speed(answer) and (speed := _speed(answer)):
        yield _fact("Expected", speed)
    for source in ("measured", "declared"):
        if points := [f"{point.size}={point.speed:g}" for point in job.speeds if point.source == source]:
            scaled = source == "declared" and any(point.source == "measured" for point in job.speeds)
            yield _fact(source.capitalize(), " ".join(points) + ", scaled to the measured speeds" * scaled)
    if job.last_growth:
        yield _fact("Last growth", growth_outcome(job.last_growth))
    if job.finishes_at:
        yield _fact("Finishes", f"at {job.finishes_at}, with {counted(job.current, 'worker')}")


def _cost(pod: WorkerPod, name: str) -> Iterator[RenderableType]:
    resources = sorted({*pod.requests, *(name for term in pod.cost for name in term.requests)}, key=resource_order)
    heading = f"COST OF {name.upper()} (×{pod.count})" if name else "COST OF A WORKER"
    rows = Table(heading, *("CPU" if r == CPU else r for r in resources), right=range(1, len(resources) + 1))
    for term in pod.cost:
        amounts = [format_amount(r, term.requests[r]) if r in term.requests else "-" for r in resources]
        rows.add(_term(term), *amounts, Cell(term.note, "dim"))
    if len(pod.cost) > 1:
        rows.add("total", *(format_amount(r, pod.requests.get(r, 0)) for r in resources), style="bold")
    yield rows


def _term(term: Cost) -> str:
    return f"{term.source.replace('-peak', ' peak of')} {term.name}".rstrip()


def _nodes(pod: WorkerPod, name: str) -> Iterator[RenderableType]:
    if (nodes := pod.nodes) is None:
        return
    yield styled(f"After the plan, {nodes.fit:,}/{nodes.total:,} nodes fit one more {name or 'worker'}.", "bold")
    yield from _node_tally(nodes)


def _node_tally(nodes: Nodes) -> Iterator[RenderableType]:
    for label, tally in (
        ("No room now", nodes.no_room_now),
        ("Shrinking would not help", nodes.shrinking_would_not_help),
    ):
        if tally.nodes:
            yield Labelled("  ", f"{label} on {counted(tally.nodes, 'node')}:")
            reasons = list(tally.reasons.items())
            width = len(f"{reasons[0][1]:,}")
            for reason, count in reasons[:_MOST_REASONS]:
                yield Labelled(f"    {count:>{width},} ", reason)
            if rest := reasons[_MOST_REASONS:]:
                yield Labelled("    … ", f"and {counted(len(rest), 'more reason')}, which -o json lists")
    if nodes.nearest:
        yield Labelled("  ", "Nearest misses:")
        for miss in nodes.nearest:
            yield Labelled(f"    {miss.node} ", _miss(miss), "cyan")


def _miss(miss: Miss) -> str:
    amounts = {name: amount for name, amount in miss.lacks.items() if name != PODS}
    lacks = [format_resources(amounts)] * bool(amounts) + ["a pod slot"] * (PODS in miss.lacks)
    said = [f"lacks {', '.join(lacks)}"] * bool(lacks) + miss.rules
    if not miss.shrinking_helps:
        said.append("it would not fit even if empty")
    if miss.stranded:
        said.append(f"{format_resources(miss.stranded)} stranded there")
    return "; ".join(said)


def _changes(answer: Explanation) -> Iterator[RenderableType]:
    if answer.changes:
        yield styled("Each of these alone adds workers, checked by planning again:", "bold")
        width = max(len(f"+{found.gain:,}") for found in answer.changes)
        for found in answer.changes:
            yield Labelled(f"  {f'+{found.gain:,}':>{width}}  ", _suggestion(answer, found), "bold green")
    elif answer.job.action != "skip" or answer.plans_tried:
        tried = f" ({counted(answer.plans_tried, 'plan')} tried)" if answer.plans_tried else ""
        yield styled(f"No single change was found that would add a worker{tried}.", "bold")
    if any(obstacle.reason in ("mixed-nodes", "reserved") for obstacle in answer.obstacles):
        yield styled("A nodeSelector or an affinity that keeps its pods off those nodes would also help.", "dim")
    if not answer.search_complete:
        yield styled(f"The search stopped at {answer.plans_tried} plans; other or smaller changes may exist.", "dim")


def _suggestion(answer: Explanation, found: Suggestion) -> str:
    speed = f" ({faster(found.speedup)})" if _shows_speed(answer) and found.speedup is not None else ""
    prices = [f"at the expense of {_losses(found.takes_from)}"] if found.takes_from else []
    if found.replaces:
        prices.append(f"changing the template replaces its {counted(found.replaces, 'running worker')}")
    return "; ".join([found.message + speed, *prices])


def _shows_speed(answer: Explanation) -> bool:
    """An assumed curve is worth a line only where it decides something."""
    return answer.job.action != "skip" and (not answer.speed.assumed or policy_named(answer.policy).uses_speed)


def _speed(answer: Explanation) -> str:
    job, speed = answer.job, answer.speed
    said = []
    if job.target != job.current and speed.plan_gain is not None:
        said.append(f"{faster(speed.plan_gain)} at {job.target:,} than at {job.current:,}")
    if speed.next_gain is not None:
        said.append(f"{faster(speed.next_gain)} at {speed.next_size:,} than at {job.target - answer.without_room:,}")
    source = "assumed, as it has no autoscale/throughput" if speed.assumed else "by its autoscale/throughput"
    if any(point.source == "measured" for point in job.speeds):
        source = "going by its measured speeds"
    return f"{', and '.join(said)} ({source})" if said else ""


def _losses(losses: Sequence[Loss]) -> str:
    return listed([f"{loss.name} ({change(loss.before, loss.after)}{_with_gpus(loss)})" for loss in losses])


def _with_gpus(loss: Loss) -> str:
    return f" workers, {change(loss.gpus.current, loss.gpus.target)} GPUs" if loss.gpus and loss.gpus.current else ""


def pod_table(answer: PodExplanation) -> RenderableType:
    return sections(
        notes("PAUSED", "bold red", [pause.message for pause in answer.pauses], 10),
        _pod_facts(answer),
        _pod_nodes(answer),
        _holders(answer),
        notes("Warning", "yellow", answer.warnings, 10),
    )


def _pod_facts(answer: PodExplanation) -> Iterator[RenderableType]:
    state = {
        "waiting": "waits for a node",
        "assigned": f"is assigned to {answer.node}",
        "running": f"runs on {answer.node}",
        "terminating": "is terminating",
        "finished": "has finished",
    }
    yield styled(f"Pod {answer.namespace}/{answer.name} {state[answer.state]}.", "bold")
    if answer.taken_at:
        yield styled(f"Snapshot of {answer.taken_at}.", "dim")
    yield styled("")
    yield _fact("Requests", format_resources(answer.requests) or "nothing")
    if answer.priority:
        yield _fact("Priority", str(answer.priority))
    if job := answer.job:
        size = f"goes from {job.current:,} to" if job.target != job.current else "stays at"
        workers = counted(job.target, "worker") + summary.gpus_aside(job)
        yield _fact("Job", f"{job.kind} {job.key} {size} {workers}: {job.reason}")
    if not answer.waiting:
        yield _fact("Plan", answer.message + (f" ({answer.reason})" if answer.reason else ""))
    for row in answer.waiting:
        share = f"for {counted(row.count, 'pod')} like it, " if len(answer.waiting) > 1 else ""
        yield _fact("Why" if row.status == "unplaceable" else "Plan", f"{share}{row.message} ({row.reason})")
        if row.placements:
            yield _fact("Room on", _places(row))
    yield from (_fact("Reserve", reserve_sentence(reserve)) for reserve in answer.reserves)
    if answer.shrinks:
        yield _fact("Shrinks", _losses(answer.shrinks))
    elif answer.waiting and all(row.status == "unplaceable" for row in answer.waiting):
        above = ", as it is above its job's minimum" if answer.waiting[0].above_minimum else ""
        yield _fact("Plan", f"no job shrinks for it{above}")


def _places(row: Waiting) -> str:
    return listed([f"{node} ({count})" if row.count > 1 else node for node, count in row.placements.items()])


def _pod_nodes(answer: PodExplanation) -> Iterator[RenderableType]:
    if nodes := answer.nodes:
        yield styled(f"Before the plan, {nodes.fit:,}/{nodes.total:,} nodes fit it.", "bold")
        yield from _node_tally(nodes)


def _holders(answer: PodExplanation) -> Iterator[RenderableType]:
    if answer.holders:
        yield styled("Its room is held by:", "bold")
    for holder in answer.holders[:_MOST_HOLDERS]:
        held = f"{format_resources(holder.requests)} in " if holder.requests else ""
        text = f"{held}{counted(holder.pods, 'pod')}; {holder.message}"
        yield Labelled("  ", f"{holder.kind} {holder.name}: {text}")
    if rest := answer.holders[_MOST_HOLDERS:]:
        yield Labelled("  ", f"and {len(rest):,} more, which -o json lists")


def history_table(history: History) -> RenderableType:
    name = f"{history.kind} {history.namespace}/{history.name}"
    sizes = [counted(n, "worker") + (f" in {part}" if part else "") for part, n in history.submitted_replicas.items()]
    if history.resizes:
        said = f"{name} was submitted with {', '.join(sizes)}." if sizes else name
    else:
        said = f"{name} has no resize on record."
    return sections(
        [styled(said, "bold")],
        _resize_rows("TIME", history.resizes),
        notes("Warning", "yellow", history.warnings, None),
    )


def _last_resizes(resizes: Sequence[PastResize]) -> Iterator[RenderableType]:
    yield from _resize_rows("LAST RESIZES", resizes[-_LAST_RESIZES:])
    if earlier := resizes[:-_LAST_RESIZES]:
        yield styled(f"`autoscale history` also shows {counted(len(earlier), 'earlier resize')}.", "dim")


def _resize_rows(heading: str, resizes: Sequence[PastResize]) -> Iterator[RenderableType]:
    parts = any(resize.part for resize in resizes)
    gpus = any(resize.gpus for resize in resizes)
    timed = any(resize.stall_s is not None or resize.lost_s is not None for resize in resizes)
    rows = Table(
        heading, *["Part"] * parts, "Change", "Workers", *["GPUs"] * gpus, *["Stall", "Lost"] * timed, prose="Why"
    )
    for resize in resizes:
        grew = resize.after > resize.before
        rows.add(
            resize.time,
            *[resize.part] * parts,
            Cell("grew", "green") if grew else Cell("shrank", "yellow"),
            change(resize.before, resize.after),
            *[change(resize.gpus.current, resize.gpus.target) if resize.gpus else "-"] * gpus,
            *["-" if seconds is None else span(seconds) for seconds in (resize.stall_s, resize.lost_s)] * timed,
            f"{'there was room; stopped by: ' * grew}{resize.message} ({resize.reason})",
        )
    if resizes:
        yield rows
