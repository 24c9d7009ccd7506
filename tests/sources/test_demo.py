"""The demo tells the stories that it was built for."""

from autoscaler.dryrun import plan
from autoscaler.sources.demo import demo_cluster
from tests.sources.samples import SETTINGS
from tests.support.builders import GPU


def test_one_job_grows_one_is_held_back_and_one_gives_way():
    cluster = demo_cluster(SETTINGS)
    drawn = plan(cluster, SETTINGS, cluster.taken_at)
    assert {job.name: (job.current, job.target) for job in drawn.jobs} == {
        "llama": (1, 1),
        "resnet": (2, 13),
        "whisper": (8, 6),
    }
    assert [(waiting.name, waiting.status) for waiting in drawn.waiting] == [("search", "helped")]
    assert {node.name: node.stranded for node in drawn.nodes if node.stranded} == {"a100-4": {GPU: 8}}
    assert drawn.warnings == [warning for job in drawn.jobs for warning in job.warnings] == []
