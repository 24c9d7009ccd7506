"""An earlier plan, read back from what `plan -o json` or `-o yaml` wrote."""

import msgspec
from msgspec.structs import replace

from autoscaler.model.errors import InputError
from autoscaler.model.plan import Gpus, Plan
from autoscaler.model.quantity import gpus
from autoscaler.sources.files.documents import load_document
from autoscaler.sources.files.encoding import StrPath, name_of
from autoscaler.sources.files.parsed import builtin

_MAKE_ONE = "Make one with `autoscale plan -o json`"


def load_baseline(path: StrPath) -> Plan:
    name, document = name_of(path), builtin(load_document(path))
    if document is None:
        raise InputError(f"{name}: is empty, so it cannot be a baseline. {_MAKE_ONE}")
    if not isinstance(document, dict) or "schema_version" not in document:
        raise InputError(f"{name}: is not a plan, for it has no schema_version. {_MAKE_ONE}")
    version = document["schema_version"]
    if isinstance(version, int) and version > Plan(load={}, nodes=[], jobs=[]).schema_version:
        raise InputError(f"{name}: has schema_version {version}, which is newer than this release. Upgrade autoscale")
    try:
        plan = msgspec.convert(document, Plan)
    except ValueError as error:
        raise InputError(f"{name}: is not a whole plan: {error}. {_MAKE_ONE}") from None
    for resource, load in plan.load.items():
        if not all(0 <= share <= 10**9 for share in (load.before, load.after, load.max)):
            raise InputError(f"{name}: load.{resource} does not hold shares. {_MAKE_ONE}")
    # A plan of the first release does not count GPUs.
    for index, (job, given) in enumerate(zip(plan.jobs, document["jobs"], strict=True)):
        if "gpus" not in given:
            each = gpus(job.requests)
            plan.jobs[index] = replace(job, gpus=Gpus(job.current * each, job.target * each))
    return plan
