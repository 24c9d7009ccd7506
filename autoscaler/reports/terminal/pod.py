"""`explain pod/NAME`, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from autoscaler.explain.pod import PodExplanation
from autoscaler.model.plan import Waiting
from autoscaler.model.quantity import format_resources
from autoscaler.model.reasons import listed
from autoscaler.reports import summary
from autoscaler.reports.sections import reserve_sentence
from autoscaler.reports.terminal.console import Labelled, notes, sections, styled
from autoscaler.reports.terminal.explanation import labelled_line, losses, node_tally
from autoscaler.reports.text import counted

_MOST_HOLDERS = 8


def pod_table(answer: PodExplanation) -> RenderableType:
    return sections(
        notes("PAUSED", "bold red", [pause.message for pause in answer.pauses], 10),
        _summary(answer),
        _nodes(answer),
        _holders(answer),
        notes("Warning", "yellow", answer.warnings, 10),
    )


def _summary(answer: PodExplanation) -> Iterator[RenderableType]:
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
    yield labelled_line("Requests", format_resources(answer.requests) or "nothing")
    if answer.priority:
        yield labelled_line("Priority", str(answer.priority))
    if job := answer.job:
        size = f"goes from {job.current:,} to" if job.target != job.current else "stays at"
        workers = counted(job.target, "worker") + summary.gpus_aside(job)
        yield labelled_line("Job", f"{job.kind} {job.key} {size} {workers}: {job.reason}")
    if not answer.waiting:
        yield labelled_line("Plan", answer.message + (f" ({answer.reason})" if answer.reason else ""))
    for row in answer.waiting:
        share = f"for {counted(row.count, 'pod')} like it, " if len(answer.waiting) > 1 else ""
        yield labelled_line("Why" if row.status == "unplaceable" else "Plan", f"{share}{row.message} ({row.reason})")
        if row.placements:
            yield labelled_line("Room on", _places(row))
    yield from (labelled_line("Reserve", reserve_sentence(reserve)) for reserve in answer.reserves)
    if answer.shrinks:
        yield labelled_line("Shrinks", losses(answer.shrinks))
    elif answer.waiting and all(row.status == "unplaceable" for row in answer.waiting):
        above = ", as it is above its job's minimum" if answer.waiting[0].above_minimum else ""
        yield labelled_line("Plan", f"no job shrinks for it{above}")


def _places(row: Waiting) -> str:
    return listed([f"{node} ({count})" if row.count > 1 else node for node, count in row.placements.items()])


def _nodes(answer: PodExplanation) -> Iterator[RenderableType]:
    if nodes := answer.nodes:
        yield styled(f"Before the plan, {nodes.fit:,}/{nodes.total:,} nodes fit it.", "bold")
        yield from node_tally(nodes)


def _holders(answer: PodExplanation) -> Iterator[RenderableType]:
    if answer.holders:
        yield styled("Its room is held by:", "bold")
    for holder in answer.holders[:_MOST_HOLDERS]:
        held = f"{format_resources(holder.requests)} in " if holder.requests else ""
        text = f"{held}{counted(holder.pods, 'pod')}; {holder.message}"
        yield Labelled("  ", f"{holder.kind} {holder.name}: {text}")
    if rest := answer.holders[_MOST_HOLDERS:]:
        yield Labelled("  ", f"and {len(rest):,} more, which -o json lists")
