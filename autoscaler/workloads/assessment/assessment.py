"""Whether a job that has opted in may be resized, by which method, and to which sizes.

Something must show that it can run at another size: a launcher with a range or a kind that is elastic, several sizes in
its status line, or `autoscale/resize`. Even then, any sign that a resize could kill it or change its training stops it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoscaler.model.job import Method
from autoscaler.model.reasons import Reason
from autoscaler.model.status import Log
from autoscaler.workloads.assessment.bounds import Bounds, bounds, enforced, limits_of
from autoscaler.workloads.assessment.in_place import failures_left, launcher_findings
from autoscaler.workloads.assessment.method import has_one_size, method_of, restart_findings, size_findings
from autoscaler.workloads.assessment.training import (
    checkpoint_findings,
    literal_sizes,
    stock_framework,
    training_findings,
)
from autoscaler.workloads.findings import AddLibrary, Edit, Finding
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers.shell import UNKNOWN
from autoscaler.workloads.launchers.signs import LIBRARY
from autoscaler.workloads.options import LAST_RESIZE, PREFIX, JobOptions, complaint, parse_moment
from autoscaler.workloads.other_controllers import Others, controller_findings
from autoscaler.workloads.part import Part, runs_alone
from autoscaler.workloads.recorded import past_resizes, read_recorded, submitted_replicas

_UNCONFIRMED = Reason(
    "unproven", f"it runs under {LIBRARY}, and is resized only once its status line has named several sizes"
)
_USE_LIBRARY = f"install autoscale-train in its image, and put `{LIBRARY} --` before its command"


class Assessment(NamedTuple):
    """What follows for one part from its manifest and its annotations, without its pods."""

    bounds: Bounds = Bounds()
    findings: tuple[Finding, ...] = ()
    """All that would have to change before it is resized."""
    warnings: tuple[str, ...] = ()
    submitted: int = 0
    last_resize: float | None = None
    unconfirmed: Reason | None = None
    resize: Method = "in-place"
    """The method that the findings are about."""


def assess(kind: Kind, part: Part, options: JobOptions) -> Assessment:
    annotations, name = part.annotations, kind.listed_as(part)
    status, first_size = read_recorded(annotations, name).status, submitted_replicas(annotations).get(name)
    log, submitted = status.log or Log(), part.size if first_size is None else first_size
    errors, warnings = list(options.errors), [*options.unknown, *options.overruled, *part.warnings]
    last_resize = None
    if LAST_RESIZE in annotations:
        try:
            last_resize = parse_moment(annotations[LAST_RESIZE])
        except ValueError as error:
            (warnings if options.enforced else errors).append(complaint(LAST_RESIZE, error))
    misread = [Finding("bad-annotation", error, "") for error in errors]
    if not part.templates:
        return Assessment(findings=(*part.findings, *misread), submitted=submitted, last_resize=last_resize)

    resize, pods = method_of(kind, part, options), part.pods_at(submitted)
    findings = [*(f for f in part.findings if resize == "in-place" or not f.in_place), *misread]
    limits = limits_of(part, log)
    found = Bounds() if errors else bounds(options, limits, submitted)
    if options.enforced and not errors:
        found = enforced(found, options, options.enforced, limits, submitted, resized=first_size is not None)
    findings += [found.finding] if found.finding else []
    if resize == "restart":
        findings += (*restart_findings(kind, part), *size_findings(kind, part, pods))
    else:
        shrinks = max(status.shrinks, sum(past.after < past.before for past in past_resizes(annotations, name)))
        minimum = found.sizes[0] if found.sizes else 1
        findings += (finding._replace(in_place=True) for finding in launcher_findings(part, minimum, shrinks, pods))
        change = "remove that, and have the code take its size from a launcher with a range"
        findings += (Finding("not-elastic", message, change) for message in literal_sizes(part))
        if (LIBRARY in part.signs or log.sizes) and not options.resize and has_one_size(kind, part):
            # Its owner may well expect a restart.
            findings += (Finding(f.code, f.message, "") for f in restart_findings(kind, part))
    findings += checkpoint_findings(part, pods, resize)
    findings += training_findings(part, log, sizes_listed=bool(options.sizes))
    findings += _proof_findings(kind, part, options, log, resize, findings)

    # Only its status line shows that the library has hold of the training.
    counted_on = LIBRARY in part.signs and not log.sizes and not (options.resize and not stock_framework(part, log))
    warnings += [*found.warnings, *[_UNCONFIRMED.message] * counted_on]
    unconfirmed = _UNCONFIRMED if counted_on else None
    return Assessment(found, tuple(findings), tuple(warnings), submitted, last_resize, unconfirmed, resize)


def no_proof(resize: Method, edits: tuple[Edit, ...], context: str = "") -> Finding:
    """The finding for a job of which nothing shows that it keeps its checkpoints and batch across a resize."""
    own = f"if its own code resumes and keeps its global batch, set {PREFIX}resize: {resize}"
    change = f"{_USE_LIBRARY}; or, {own}" if edits else own
    return Finding("not-elastic", f"{context}nothing shows that it trains the same at another size", change, edits)


def _proof_findings(
    kind: Kind, part: Part, options: JobOptions, log: Log, resize: Method, others: Sequence[Finding]
) -> Iterator[Finding]:
    """The findings for a job that shows no way to run at another size, or that runs a stock framework."""
    if len(set(log.sizes)) == 1:
        message = f"its status line says that it trains the same only on {log.sizes[0]}"
        yield Finding("not-elastic", message, "give it a global batch that several sizes divide")
    if log.sizes or LIBRARY in part.signs:
        return
    run = part.seen_launch
    proven = part.shows_elastic or runs_alone(part) or options.resize
    # The library has to run in the workers, which such a launcher starts over ssh.
    edits = () if part.is_given_hosts or (run and run.has_hosts) else (AddLibrary(),)
    one_size = not proven and (resize == "restart" or (run is not None and has_one_size(kind, part)))
    if framework := stock_framework(part, log):
        message = f"it is a stock {framework} job, which after a resize changes its batch, skips data and can end early"
        yield Finding("not-elastic" if one_size else "unsafe", message, _USE_LIBRARY, edits)
    if one_size and part.lacks_ranks:
        message = "it shows no launcher, and with no Master its pods get no WORLD_SIZE or RANK, so they may be copies"
        yield Finding("not-elastic", message, "start each worker with torchrun in its command, or give it a Master")
    if proven or (framework and one_size):
        return
    if one_size:
        told = "it is told its size when it starts, and " * (resize == "restart" and not part.lacks_ranks)
        yield no_proof(resize, edits, told)
    elif run and run.get(run.launcher.nodes) == UNKNOWN:
        yield Finding("unproven", "nothing shows that its launcher has a range", "")
    elif not any(finding.change and finding.change in kind.unproven.change for finding in others):
        yield kind.unproven


def manifest_findings(kind: Kind, part: Part, options: JobOptions, assessed: Assessment) -> list[Finding]:
    """All the findings that stop a job which has no pods yet."""
    failures = failures_left(part, [], []) if assessed.resize == "in-place" else ()
    findings = (*controller_findings(kind, part.workload, Others()), *assessed.findings, *failures)
    return [finding for finding in findings if not (finding.code == "unsafe" and options.allow_unsafe)]
