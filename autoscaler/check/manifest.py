"""Makes the edits of findings in a job's manifest, and adds what the job is better off with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from autoscaler.check.container import CannotEdit, EditedContainer, child, from_annotation
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import gpus, is_gpu
from autoscaler.workloads.fields.paths import Body, Steps, follow, get, items, text
from autoscaler.workloads.fields.templates import WORKERS
from autoscaler.workloads.findings import AddLibrary, Computed, Edit, FollowCount, SetField, SetFlag, SetVariable
from autoscaler.workloads.hints import usual_maximum
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers import signs
from autoscaler.workloads.launchers.command import environment, launchers_in, words_of
from autoscaler.workloads.launchers.known import PORT
from autoscaler.workloads.launchers.shell import ONE_NUMBER, PET_SIZE
from autoscaler.workloads.options import JobOptions
from autoscaler.workloads.part import Part

REQUESTS = "/etc/autoscale"
_OWN_VARIABLE = "AUTOSCALE_WORKERS"
_NAMES_A_MODEL = re.compile(r"gpu.*(?:model|product|name|type|class)|accelerator|instance-type")
_PYTHON = re.compile(r"\bpython[\d.]* +(?:-\w+ +)*(?:-m +\S+|\S+\.py\b)")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def set_field(body: Body, path: Steps, value: Any) -> None:
    """None removes it."""
    at: Any = body
    for step, below in pairwise(path):
        at = at[step] if isinstance(step, int) else child(at, step, [] if isinstance(below, int) else {})
    if value is None:
        at.pop(path[-1], None)
    else:
        at[path[-1]] = value


@dataclass
class JobManifest:
    """A job's whole manifest, which is changed in place, and what was read from it before."""

    body: Body
    kind: Kind
    part: Part
    options: JobOptions

    def templates(self) -> list[Body]:
        """Those of the pods that train: the workers' first, and then a master's."""
        path, entry = self.kind.spec.template, self.part.entry
        others = [get(self.body, path, other) for other in self.kind.part_names(self.body) if other != entry]
        if not self.part.other_pods:
            others = []
        elif self.part.other_launches:
            others = [other for other in others if any(map(_launches, items(other, "spec.containers")))]
        return [get(self.body, path, entry), *others]

    def containers(self) -> list[EditedContainer]:
        return [_trainer(template) for template in self.templates()]

    def make(self, edit: Edit) -> None:
        """Raises CannotEdit."""
        if isinstance(edit, SetField):
            given = self._resolved(edit.value)
            set_field(self.body, edit.path, str(given) if "annotations" in edit.path else given)
            return
        for template in self.templates():
            container = _trainer(template)
            match edit:
                case SetFlag(name, Computed.ENDPOINT):
                    container.set_flag(name, _endpoint(container))
                case SetFlag(name, value):
                    container.set_flag(name, str(self._resolved(value)))
                case SetVariable(name, value):
                    container.set_variable(name, {"value": value})
                case FollowCount():
                    self._follow_count(template, container)
                case AddLibrary():
                    self._add_library(container)

    def _resolved(self, value: str | int | Computed | None) -> object:
        if not isinstance(value, Computed):
            return value
        part, options = self.part, self.options
        ranges = [limit for limit in part.limits if limit.is_range and (limit.high or 0) > (limit.low or 0)]
        # Not the minimum of its policy, which its launcher has overruled so far: it may not fit in fewer GPUs.
        least = options.min_replicas or part.size
        most = options.max_replicas or max(options.sizes, default=0) or next((r.high for r in ranges), None)
        most = most or max(usual_maximum(part), least)
        return {
            Computed.LEAST: least,
            Computed.MOST: most,
            Computed.MOST_PODS: part.pods_at(most),
            Computed.RANGE: f"{part.pods_at(least)}:{part.pods_at(most)}",
        }[value]

    def _follow_count(self, template: Body, container: EditedContainer) -> None:
        part, pods = self.part, self.part.pods_at(self.part.size)
        by_operator = PET_SIZE in part.given_sizes
        # A launcher sets the others anew for its workers.
        names = ["PET_NNODES", *([] if part.launch and part.launcher_seen else ["WORLD_SIZE", "NNODES", "NUM_NODES"])]
        used = container.follow("PET_NNODES" if by_operator else _OWN_VARIABLE, pods, "|".join(names))
        literal = [name for name in names if environment(container.fields).get(name) == str(pods)]
        if not by_operator:
            for name in [_OWN_VARIABLE] * used + literal:
                container.set_variable(name, from_annotation())
            set_field(template, ("metadata", "annotations", WORKERS), str(part.size))
        elif "WORLD_SIZE" in literal and ONE_NUMBER in part.given_sizes:
            container.set_variable("WORLD_SIZE", None)

    def _add_library(self, container: EditedContainer) -> None:
        line = " ".join(words_of(container.fields))
        runs_python = _PYTHON.search(line) or signs.TRAINER in self.part.signs
        if line and not _launches(container.fields) and (not runs_python or re.search(r"\.sh\b", line)):
            raise CannotEdit("its script cannot be seen, so first make sure that it takes its size from the variables")
        if signs.LIBRARY not in line:
            container.run_under(*signs.LIBRARY.split(), "--")

    def mount_annotations(self) -> bool:
        """Returns whether any pod lacked them."""
        lacking = False
        for template in self.templates():
            mounts = child(_trainer(template).fields, "volumeMounts", [])
            if not any(text(mount, "mountPath").rstrip("/") == REQUESTS for mount in mounts):
                volumes, name = child(template["spec"], "volumes", []), "autoscale"
                while any(text(volume, "name") == name for volume in volumes):
                    name += "-requests"
                item = {"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}}
                volumes.append({"name": name, "downwardAPI": {"items": [item]}})
                mounts.append({"name": name, "mountPath": REQUESTS})
                lacking = True
        return lacking

    def gpus_per_pod(self) -> int:
        return gpus(shape_of(self.part.templates[-1].spec).requests)

    def keep_on_one_model(self, keys: Sequence[str]) -> str | None:
        """Returns the node label that its pods must now agree on, unless it needs none or chooses its own."""
        # A pod with no GPU may not tolerate the nodes that have the label.
        templates = [
            template for template in self.templates() if any(map(_has_gpus, items(template, "spec.containers")))
        ]
        placement = [(get(t, "spec.nodeSelector"), get(t, "spec.affinity")) for t in templates]
        # A master that is placed apart from its workers may be on another model on purpose.
        apart = any(each != placement[0] for each in placement)
        if not (keys and templates) or apart or any(map(_NAMES_A_MODEL.search, str(placement).split())):
            return None
        vendors = {resource.partition("/")[0] for resource in shape_of(self.part.templates[-1].spec).requests}
        key = next((key for key in keys if key.partition("/")[0] in vendors), keys[0])
        # A launcher's pod has the job's name too, and must not choose the model by landing on some node.
        by_value = {value: label for label, value in reversed(list(self.kind.spec.pod_labels.items()))}
        alone = len(templates) == 1 < len(self.kind.part_names(self.body)) and "{part}" in by_value
        label = by_value.get("{name}")
        for template in templates:
            # By the label's key alone, so that a copy of the manifest under another name is right too.
            term: Body = {"labelSelector": {}, "matchLabelKeys": [label, by_value["{part}"]] if alone else [label]}
            if label is None:
                term = {"labelSelector": {"matchLabels": dict(follow(template, ("metadata", "labels")) or {})}}
            affinity = child(child(template["spec"], "affinity", {}), "podAffinity", {})
            child(affinity, _REQUIRED, []).append({"topologyKey": key, **term})
        return key

    def global_batch(self) -> int | None:
        """That of a Trainer at the submitted size, if the command shows all of it."""
        own = self.containers()[0]
        # torchrun starts one process unless it is told otherwise, as a PyTorchJob's operator does.
        default = get(self.body, "spec.nprocPerNode") or ("auto" if self.kind.spec.kind == "PyTorchJob" else None)
        processes = own.flag("nproc-per-node") or default or environment(own.fields).get("PET_NPROC_PER_NODE", "1")
        if processes in ("auto", "gpu"):
            processes = self.gpus_per_pod()
        batch = self.part.pods_at(self.part.size)
        for value in (processes, own.flag("per-device-train-batch-size"), own.flag("gradient-accumulation-steps") or 1):
            if not re.fullmatch("[1-9][0-9]{0,5}", number := own.expanded(str(value))):
                return None
            batch *= int(number)
        return batch


def _launches(container: Any) -> bool:
    return bool(launchers_in(" ".join(words_of(container))))


def _has_gpus(container: Any) -> bool:
    limits = get(container, "resources.limits")
    return isinstance(limits, dict) and any(is_gpu(str(name)) and str(limits[name]) != "0" for name in limits)


def _trainer(template: Body) -> EditedContainer:
    """The one with a launcher, or else with GPUs, or else the first."""
    containers = [container for container in items(template, "spec.containers") if isinstance(container, dict)]
    return EditedContainer(max(containers, key=lambda c: (_launches(c), _has_gpus(c))))


def _endpoint(container: EditedContainer) -> str:
    if not (host := container.flag("master-addr") or environment(container.fields).get("PET_MASTER_ADDR")):
        raise CannotEdit("point --rdzv-endpoint at worker 0, by its name in DNS")
    return f"{host}:{container.flag('master-port') or PORT}"
