"""The launcher of a part's workers, which may run in their own pods or in those of a fixed part."""

from collections.abc import Callable, Iterable

from autoscaler.workloads.fields.paths import Entry, get
from autoscaler.workloads.launchers.command import has_own_store, launch_of
from autoscaler.workloads.launchers.shell import UNKNOWN
from autoscaler.workloads.part import Part


def read_launch(
    part: Part, path: str, others: Iterable[Entry], pods: Callable[[Entry], int], *, spec_only: bool
) -> None:
    """`path` is that of the pod templates, and `pods` counts the pods of one of the `others`, the fixed parts."""
    body, template = part.body, get(part.body, path, part.entry)
    part.launch, part.own_store = launch_of(template), has_own_store(template)
    runs = {other: run for other in others if (run := launch_of(get(body, path, other)))}
    if part.launch is None:
        # mpirun and its like run in a pod of their own, and start the workers from there.
        part.launch = next((run for run in runs.values() if run.launcher.hosts), None)
        return
    alike = [other for other, run in runs.items() if run.launcher is part.launch.launcher]
    part.other_agents = sum(map(pods, alike))
    if spec_only and part.launch.launcher.reads_pet and part.launch.get("nnodes") is None:
        # The operator of a kind that is known only by its KindSpec may set the variables, as Kubeflow's does.
        unseen = dict.fromkeys(("nnodes", "max-restarts", "rdzv-backend"), UNKNOWN)
        part.launch = part.launch._replace(variables=unseen | dict(part.launch.variables))
