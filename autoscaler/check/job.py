"""Checks one job's manifest as `plan` would, makes the changes that its findings ask for, and checks it again."""

import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from autoscaler.check.container import CannotEdit
from autoscaler.check.manifest import REQUESTS, JobManifest, set_field
from autoscaler.model.job import Method
from autoscaler.model.kube.meta import Workload
from autoscaler.model.settings import Settings
from autoscaler.sources.files.parsed import copied
from autoscaler.workloads.assessment.assessment import Assessment, assess, manifest_findings, no_proof
from autoscaler.workloads.fields.paths import Body, get
from autoscaler.workloads.findings import MUST_RESUME, AddLibrary, Finding, advice
from autoscaler.workloads.hints import could_be_copied
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers import signs
from autoscaler.workloads.launchers.known import PORT, TORCHRUN
from autoscaler.workloads.options import PREFIX, JobOptions, options_of
from autoscaler.workloads.part import Part, runs_alone

_LASTING_SKIPS = ("invalid", "not-resizable", "managed-elsewhere")
"""The others are states of a running job, which say nothing of its manifest."""
_OPT_IN = f'it has not opted in; set {PREFIX}enabled: "true"'
_COPIES = Finding(
    "no-bounds",
    "it has no maximum, and nothing shows that an added pod would be more than a copy",
    f"once its pods train one model, or take their work from a queue, set {PREFIX}max-replicas",
)
_ROUNDS = 3


class CheckedJob(msgspec.Struct, frozen=True, kw_only=True):
    """One job of `check -o json`."""

    kind: str
    namespace: str
    name: str
    file: str
    resizable: bool = False
    """As its manifest stands, if it has what `needs` lists."""
    fixable: bool = False
    """Whether it is resizable once `changes` are made."""
    resize: Method | None = None
    """The method, as it is or after those changes. Null if it cannot be told."""
    min: int | None = None
    max: int | None = None
    changes: list[str] = []
    """What `--fix` does to its manifest."""
    needs: list[str] = []
    """What only its owner can see to: in its code, its image or its cluster."""
    notes: list[str] = []


class _Judged(NamedTuple):
    """A manifest as `plan` would read it, had it opted in."""

    options: JobOptions
    parts: list[tuple[Part, Assessment]]
    findings: list[list[Finding]]
    """Those of each part."""

    @property
    def all_findings(self) -> list[Finding]:
        return [finding for findings in self.findings for finding in findings]


def check_job(
    body: Body, kind: Kind, decode: Callable[[Body], Workload], settings: Settings, named: CheckedJob
) -> tuple[CheckedJob, Body]:
    """The answer, and the manifest with its changes. It is left as it is if they would not make it resizable."""

    def judge(manifest: Body) -> _Judged:
        workload = decode(manifest)
        # That it has finished, or waits for Kueue, would hide what is wrong with it.
        workload.body.pop("status", None)
        for path in kind.spec.suspended:
            if isinstance(parent := get(workload.body, path.rpartition(".")[0]), dict):
                parent.pop(path.rpartition(".")[2], None)
        options = options_of(workload, settings)
        parts = [(part, assess(kind, part, options)) for part in kind.parts(workload, (), options.parts)]
        return _Judged(options, parts, [_findings(kind, part, options, assessed) for part, assessed in parts])

    fixed, before = copied(body), judge(body)
    after, seen, by_hand = before, before.all_findings, []
    try:
        for _ in range(_ROUNDS):
            for (part, _), findings in zip(after.parts, after.findings, strict=True):
                for edit in dict.fromkeys(edit for finding in findings for edit in finding.edits):
                    JobManifest(fixed, kind, part, after.options).make(edit)
            after = judge(fixed)
            seen += after.all_findings
        left = after.all_findings
        # A launcher that is changed halfway might not start.
        if all(finding.code == "unsafe" and not finding.in_place for finding in left):
            changes = advice(finding for finding in seen if finding not in left)
            return _finished(fixed, kind, before, after, changes, settings, named), fixed
    except CannotEdit as error:
        by_hand = [str(error)]
    needs, codes = [*advice(before.all_findings), *by_hand], {finding.code for finding in before.all_findings}
    if codes.isdisjoint(_LASTING_SKIPS):
        needs += [_OPT_IN] * (not before.options.opted_in and "no-bounds" not in codes) + [MUST_RESUME]
    return msgspec.structs.replace(named, needs=needs), body


def _findings(kind: Kind, part: Part, options: JobOptions, assessed: Assessment) -> list[Finding]:
    if part.skip and (part.skip.code in _LASTING_SKIPS or not part.templates):
        return [Finding(part.skip.code, part.skip.message, "")]
    findings = manifest_findings(kind, part, options, assessed)
    if could_be_copied(part):
        findings = [_COPIES if finding.code == "no-bounds" and finding.edits else finding for finding in findings]
    # A range is its owner's word only for a job that they have opted in and made safe themselves.
    if (findings or not options.opted_in) and part.shows_elastic and part.launch and part.launch.launcher.reads_pet:
        proven = options.resize or not part.signs.keys().isdisjoint((signs.LIBRARY, signs.TORCHFT))
        if not (proven or any(AddLibrary() in finding.edits for finding in findings)):
            findings.append(no_proof(assessed.resize, (AddLibrary(),)))
    return findings


def _finished(
    fixed: Body,
    kind: Kind,
    before: _Judged,
    after: _Judged,
    changes: list[str],
    settings: Settings,
    named: CheckedJob,
) -> CheckedJob:
    """The answer for a job that the changes cure. Adds to `fixed` the opt-in, and what the job is better off with."""
    resizable = before.options.opted_in and not before.all_findings
    if not after.options.opted_in:
        set_field(fixed, ("metadata", "annotations", f"{PREFIX}enabled"), "true")
        changes.append(_OPT_IN)
    needs, notes = [*advice(after.all_findings), *filter(None, [kind.requires])], []
    for part, assessed in after.parts:
        manifest = JobManifest(fixed, kind, part, after.options)
        if signs.LIBRARY in part.signs:
            _for_library(manifest, changes, needs)
            notes += _live_offer(manifest)
        elif not runs_alone(part):
            needs.append(MUST_RESUME)
        # A job that needs nothing else is left alone: `plan` says so if it could land on another model.
        if changes and not runs_alone(part) and (key := manifest.keep_on_one_model(settings.keep_together)):
            changes.append(f"its pods could land on different GPU models; give them an affinity on {key}")
            needs.append(
                f"its nodes need the label {key}, or its pods stay Pending. If `kubectl get nodes -L {key}` shows "
                "none, change that key, or remove the affinity"
            )
        notes += (
            text for text in assessed.warnings if not assessed.unconfirmed or text != assessed.unconfirmed.message
        )
    sizes, resize = after.parts[0][1].bounds.sizes, after.parts[0][1].resize
    return msgspec.structs.replace(
        named,
        resizable=resizable,
        fixable=not after.all_findings,
        resize=resize,
        min=sizes[0],
        max=sizes[-1],
        changes=list(dict.fromkeys(changes)),
        needs=list(dict.fromkeys(needs)),
        notes=list(dict.fromkeys(notes)),
    )


def _for_library(manifest: JobManifest, changes: list[str], needs: list[str]) -> None:
    part = manifest.part
    needs.append(
        "its image needs autoscale-train, and its script a Trainer of transformers or Lightning, or the library's own "
        "loop. It is resized only once its status line has named several sizes"
    )
    unseen = ", and its manifest shows none" * (signs.IN_CONTAINER in part.signs)
    needs.append(f"its checkpoints need a volume that all its pods mount{unseen}")
    if re.search(r"PYTHONPATH=(?!\S*PYTHONPATH)", manifest.containers()[0].line.partition("autoscale-train")[2]):
        needs.append("its script replaces PYTHONPATH, by which the library gets in; have it add to that instead")
    if manifest.mount_annotations():
        changes.append(f"it cannot be asked to save before a resize; mount its pods' annotations at {REQUESTS}")
    least = part.launch.nodes[0] if part.launch and part.launch.nodes else None
    if least is None or least >= part.pods_at(part.size) or manifest.containers()[0].flag("global-batch"):
        return
    cause = "it may first start with fewer workers, which would set its global batch"
    if batch := manifest.global_batch():
        for container in manifest.containers():
            container.give_global_batch(batch)
        changes.append(f"{cause}; pass --global-batch={batch} to {signs.LIBRARY}")
    else:
        needs.append(f"{cause}; pass --global-batch=N to {signs.LIBRARY}, with the samples of one step on all workers")


def _live_offer(manifest: JobManifest) -> list[str]:
    part, own = manifest.part, manifest.containers()[0]
    sharded = signs.LIGHTNING in part.signs or signs.ZERO in part.signs or "fsdp" in own.line.lower()
    if manifest.kind.spec.kind != "Job" or not part.launch or part.launch.launcher is not TORCHRUN or sharded:
        return []
    host = (own.flag("rdzv-endpoint") or "").rpartition(":")[0] or own.flag("master-addr") or "WORKER_0"
    each = own.flag("nproc-per-node") or "1"
    each = str(manifest.gpus_per_pod()) if each in ("auto", "gpu") else each
    command = f"{signs.LIBRARY} --live --endpoint={host}:{PORT} --workers={part.size} --nproc-per-node={each} -- python"
    return [f"a Trainer or the library's loop can also be resized with no restart: start the script with `{command}`"]
