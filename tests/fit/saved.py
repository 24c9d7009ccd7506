"""Plans that must come out the same from a snapshot."""

from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from autoscaler.sources.snapshot.encode import encode
from tests.planning.world import plan_of


def plan_also_saved(*manifests, **options):
    flat = [m for item in manifests for m in (item if isinstance(item, list) else [item])]
    plan = plan_of(flat, **options)
    assert plan_of([encode(obj) for obj in collect(flat, Settings()).objects()], **options) == plan
    return plan
