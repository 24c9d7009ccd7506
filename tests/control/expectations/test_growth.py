import pytest

from autoscaler.control.expectations.growth import GrowthExpectations
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time, parse_time
from autoscaler.sources.decode import collect
from autoscaler.workloads import find_jobs
from tests.support.builders import CREATED, job, node, workers

RESIZED = parse_time(CREATED) + 1000


def observed(nodes, born, **annotations):
    """A job that had one worker, and was resized. Its later pods were made `born` seconds after that."""
    marks = {"last-resize": format_time(RESIZED), **annotations}
    manifest = job("bert", len(nodes), 1, 8, annotations={f"autoscale/{key}": text for key, text in marks.items()})
    pods = workers(manifest, nodes)
    for pod in pods[1:]:
        pod["metadata"]["creationTimestamp"] = format_time(RESIZED + born)
    return {found.key: found for found in find_jobs(collect([node("a"), manifest, *pods], Settings()), Settings())[0]}


WAITING, FREE = "waiting", "free"
CASES = {
    "all have bound": ({}, 1, [(0, "aaaa")], FREE),
    "there is time left": ({}, 1, [(0, "a---"), (119, "a---")], WAITING),
    "none has bound": ({}, 1, [(0, "a---"), (120, "a---")], 1),
    "one has bound": ({}, 1, [(0, "aa--"), (120, "aa--")], 2),
    "a lower index has not bound": ({}, 1, [(0, "a-aa"), (120, "a-aa")], 1),
    "a binding starts the time again": ({}, 1, [(0, "a---"), (100, "aa--"), (219, "aa--")], WAITING),
    "the size keeps to its steps": ({"sizes": "1,2,4"}, 1, [(0, "aaa-"), (120, "aaa-")], 2),
    "somebody else has resized it": ({}, 1, [(0, "a---"), (120, "a--")], FREE),
    "the pods replace failed ones": ({}, 500, [(500, "a---"), (900, "a---")], FREE),
}


@pytest.mark.parametrize(("annotations", "born", "rounds", "outcome"), CASES.values(), ids=CASES)
def test_what_follows_a_growth(annotations, born, rounds, outcome):
    growths = GrowthExpectations(120)
    for age, nodes in rounds:
        jobs = observed([name.strip("-") or None for name in nodes], born, **annotations)
        growths.follow(jobs, RESIZED + age)
        limits = [limit for _, limit in growths.limits(jobs, RESIZED + age)]
    assert ([limit.max_size[0] if limit.max_size else WAITING for limit in limits] or [FREE]) == [outcome]
