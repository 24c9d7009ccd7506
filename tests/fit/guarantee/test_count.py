"""Where the count depends on the scheduler's choices, only the worst case is promised."""

import random

import pytest

from autoscaler.fit.guarantee.count import budget
from tests.fit.manifests import (
    HOST,
    WORKER,
    ZONE,
    claim,
    expression,
    fit_of,
    mounts,
    nominated,
    placed,
    rules,
    spread,
    term,
    volume,
    zoned,
)
from tests.planning.world import entry, plan_of
from tests.support.builders import job, node, pod, workers

HUGE = 10**30


def promise(fit, wanted=HUGE):
    sure = fit.guaranteed(wanted)
    return placed(fit, sure[0] if sure else min(wanted, 10_000))


def fewest_by_brute_force(fit):
    seen = {}

    def search(state):
        if state not in seen:
            counts = []
            for i in fit.feasible().tolist():
                with fit.node_state.undo.trial():
                    fit.node_state.add(fit.pod, i)
                    counts.append(1 + search(tuple(sorted((*state, i)))))
            seen[state] = min(counts, default=0)
        return seen[state]

    return search(())


def grid(*cells, cpu=8):
    return [node(f"n{i}", cpu, labels={ZONE: zone, "model": model}) for i, (zone, model) in enumerate(cells)]


@pytest.mark.parametrize(
    "spec",
    [
        {},
        rules(away=[term(HOST)]),
        rules(away=[term(HOST), term(ZONE)]),
        rules(even=[spread(ZONE)]),
        rules(away=[term(HOST)], even=[spread(ZONE)]),
    ],
)
def test_the_usual_rules_give_one_count_in_any_order(spec):
    fit = fit_of(zoned("a1 a2 b1 c1 c2", cpu=2), **spec)
    assert fit.guaranteed(HUGE) is None
    assert fewest_by_brute_force(fit) == placed(fit)


def test_a_first_pod_may_pick_the_smallest_zone():
    fit = fit_of(zoned("a1 a2 a3", cpu=2), zoned("b1", cpu=3), **rules(near=[term(ZONE)]))
    assert fit.guaranteed(3) is None
    assert promise(fit) == 3


def test_a_zone_with_no_room_is_not_picked():
    assert promise(fit_of(zoned("a1 a2", cpu=2), zoned("b1", cpu="500m"), **rules(near=[term(ZONE)]))) == 4


def test_a_running_worker_has_picked_the_zone():
    fit = fit_of(zoned("a1 a2 b1", cpu=2), pod("w", "a1", labels=WORKER), **rules(near=[term(ZONE)]))
    assert (fit.guaranteed(HUGE), placed(fit)) == (None, 3)


def test_a_first_pod_that_tolerates_a_cordon_may_pick_that_zone():
    nodes = zoned("a1", cpu=8) + zoned("b1", cpu=2, cordoned=True)
    assert promise(fit_of(nodes, tolerations=[{"operator": "Exists"}], **rules(near=[term(ZONE)]))) == 2


@pytest.mark.parametrize("pending", [0, 1, 2])
def test_workers_that_have_no_node_yet_have_picked_nothing(pending):
    train = job("train", 2, 1, 50, labels=WORKER, **rules(near=[term(ZONE)]))
    plan = plan_of(zoned("a1 a2 a3 a4", cpu=2), zoned("b1", cpu=3), train, workers(train, [None] * pending), ceiling=1)
    line = entry(plan, "train")
    assert (line.target, line.reason) == (3, "no-node-fits")
    assert "pod affinity" in line.message


def test_a_worker_that_waits_for_a_terminating_pod_evens_out_no_spread():
    train = job("train", 2, 2, 3, labels=WORKER, **rules(even=[spread(ZONE)]))
    leaving = pod("leaving", "b1", 8, terminating=True)
    assert entry(plan_of(zoned("a1 b1"), leaving, train, workers(train, ["a1"]), ceiling=1), "train").target == 2


def test_a_first_worker_that_waits_for_a_terminating_pod_leads_nobody_yet():
    train = job("train", 1, 1, 3, labels=WORKER, nodeSelector={ZONE: "a"}, **rules(near=[term(ZONE)]))
    leaving = pod("leaving", "b1", labels=WORKER, terminating=True)
    assert entry(plan_of(zoned("a1 b1"), leaving, train), "train").target == 1


DB = {"app": "db"}


def test_a_first_pod_may_pick_a_zone_that_a_nominated_pod_has_yet_to_close():
    train = job("train", 1, 1, 9, labels=WORKER, **rules(near=[term(ZONE)], away=[term(ZONE, DB)]))
    database = nominated(pod("db", labels=DB), "b1")
    assert entry(plan_of(zoned("a1"), zoned("b1 b2", cpu=1), database, train), "train").target == 1


@pytest.mark.parametrize(
    ("databases", "expected"),
    [
        pytest.param([pod("db", labels=DB)], 1, id="it may go to either zone"),
        pytest.param([pod("db", labels=DB, nodeSelector={ZONE: "b"})], 1 + 3, id="it has one zone to go to"),
        pytest.param([pod("db", labels=DB), pod("bound", "b1", labels=DB)], 1 + 3, id="another is bound"),
    ],
)
def test_workers_follow_a_pod_that_has_no_node_yet_only_if_its_zone_is_known(databases, expected):
    train = job("train", 1, 1, 50, labels=WORKER, **rules(near=[term(ZONE, DB)]))
    plan = plan_of(zoned("a1", cpu=3), zoned("b1", cpu=4), databases, train, workers(train, ["a1"]), ceiling=1)
    assert entry(plan, "train").target == expected


def test_one_pod_can_close_two_crossing_domains():
    fit = fit_of(grid("ax", "ay", "bx"), **rules(away=[term(ZONE), term("model")]))
    assert promise(fit) == 1


def test_a_spread_over_hosts_and_zones_can_strand_a_host():
    # With 2, 1 and 0 pods on the hosts of b, zone b is as far ahead as it may be, and so is the host of a.
    fit = fit_of(zoned("a1 b1 b2 b3"), **rules(even=[spread(HOST, 2), spread(ZONE)]))
    assert promise(fit) == 5


def test_a_count_that_no_choice_could_better_is_explained_by_the_tally():
    fit = fit_of(zoned("a1 a2 b1 b2", cpu=2), **rules(even=[spread(HOST), spread(ZONE)]))
    assert fit.guaranteed(HUGE) == (8, ("no-node-fits", "0/4 nodes fit one more: 4 Insufficient cpu"))


def test_nested_spreads_fill_a_large_even_cluster():
    nodes = zoned(" ".join(f"{zone}{i}" for zone in "abc" for i in range(100)), cpu=4)
    assert fit_of(nodes, **rules(even=[spread(HOST), spread(ZONE)])).guaranteed(HUGE)[0] == 1200


def test_a_search_too_large_to_finish_still_promises_some():
    nodes = grid(*((f"z{i % 30}", f"m{i // 30}") for i in range(900)))
    assert 15 <= fit_of(nodes, **rules(away=[term(ZONE), term("model")])).guaranteed(HUGE)[0] <= 30


def random_fit(seed):
    pick = random.Random(seed).choice
    nodes = []
    for i in range(pick([3, 4, 5, 6])):
        zone = pick("ab" if seed % 2 else "abc")
        labels = {ZONE: zone, "rack": zone + pick("12"), "model": pick("xy")}
        labels.pop(pick([*labels, *[None] * 20]), None)
        nodes.append(node(f"n{i}", pick([1, 2, 2, 3]), labels=labels))
    pods = [pod(f"w{i}", pick(nodes)["metadata"]["name"], "0", labels=WORKER) for i in range(pick([0, 0, 1, 2]))]

    def keys(*counts):
        return dict.fromkeys(pick([HOST, "rack", ZONE, "model"]) for _ in range(pick(counts)))

    even = [spread(key, pick([1, 1, 2]), minDomains=pick([1, 1, 1, 3])) for key in keys(0, 1, 2, 2, 3)]
    return fit_of(
        nodes, pods, **rules(near=map(term, keys(0, 0, 0, 1, 2)), away=map(term, keys(0, 0, 1, 2)), even=even)
    )


def test_the_promise_is_the_worst_of_all_orders():
    for seed in range(600):
        fit = random_fit(seed)
        assert fewest_by_brute_force(fit) == promise(fit), seed


@pytest.mark.parametrize("steps", [0, 150])
def test_a_spent_budget_only_lowers_the_promise(steps):
    for seed in range(250):
        fit = random_fit(seed)
        fit.node_state.shared(budget).per_job = steps
        fewest = fewest_by_brute_force(fit)
        assert min(fewest, 1) <= promise(fit) <= fewest, seed


ON_A1 = {"matchExpressions": [expression(HOST, "In", "a1")]}


@pytest.mark.parametrize(
    ("users", "terms", "others", "expected"),
    [
        pytest.param([], [], [], 1, id="the first pod attaches it"),
        pytest.param(["a1"], [], [], 0, id="the next might go elsewhere"),
        pytest.param(["a1"], [ON_A1], [], 3, id="the volume is local"),
        pytest.param([], [ON_A1], [], 4, id="the volume is local and unused"),
        pytest.param(["a1"], [], [pod("big", "b1", 4)], 3, id="only its node has room"),
        pytest.param(["a1"], [], [pod("big", "a1", 3)], 0, id="only another node has room"),
        pytest.param(["a1", "b1"], [], [], 6, id="its driver lets nodes share it"),
    ],
)
def test_a_read_write_once_claim_needs_every_choice_to_be_its_node(users, terms, others, expected):
    pods = [pod(f"w{i}", name, **mounts("data")) for i, name in enumerate(users)]
    storage = [claim("data", "ReadWriteOnce"), volume("data", *terms)]
    assert promise(fit_of(zoned("a1 b1", cpu=4), storage, pods, others, **mounts("data"))) == expected


def test_a_node_that_only_the_plan_has_filled_is_still_a_choice():
    train = job("train", 1, 1, 4, **mounts("data"))
    storage = [claim("data", "ReadWriteOnce"), volume("data")]
    waiting = pod("big", cpu=4, nodeSelector={HOST: "b1"})
    line = entry(plan_of(zoned("a1 b1", cpu=4), storage, waiting, train, workers(train, ["a1"]), ceiling=1), "train")
    assert (line.target, line.reason) == (1, "volume")
    assert "ReadWriteOnce claim data" in line.message
