"""Each of the scheduler's filters: which nodes take one more worker."""

import pytest

from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from tests.fit.manifests import (
    HOST,
    WORKER,
    ZONE,
    claim,
    container,
    expression,
    feasible,
    fit_of,
    listening,
    mounts,
    namespace,
    nominated,
    placed,
    rules,
    spread,
    template,
    term,
    volume,
    zoned,
)
from tests.planning.world import plan_of, targets
from tests.support.builders import GPU, job, node, pod, workers

NODES = zoned("a1 a2 b1 x1")
ALL = "a1 a2 b1 x1"
DB = {"app": "db"}
TEAMS = [namespace("default"), namespace("red", team="red"), namespace("blue", team="blue")]


def table(cases):
    """Each case is other objects, the worker's spec, and the nodes that fit."""
    return pytest.mark.parametrize(("others", "spec", "expected"), cases.values(), ids=cases)


def db(on, name="db", **fields):
    return pod(name, on, labels=DB, **fields)


def peers(*nodes, **fields):
    return [pod(f"w{i}", on, labels=WORKER, **fields) for i, on in enumerate(nodes)]


def where(*expressions):
    return {"matchExpressions": list(expressions)}


def tainted(effect="NoSchedule"):
    return node("n", taints=[{"key": "k", "value": "v", "effect": effect}])


def tolerating(**toleration):
    return {"tolerations": [toleration]}


@table(
    {
        "untolerated": (tainted(), {}, ""),
        "only preferred": (tainted("PreferNoSchedule"), {}, "n"),
        "equal": (tainted("NoExecute"), tolerating(key="k", value="v"), "n"),
        "another value": (tainted(), tolerating(key="k", value="w"), ""),
        "another effect": (tainted(), tolerating(key="k", value="v", effect="NoExecute"), ""),
        "any key": (tainted(), tolerating(operator="Exists"), "n"),
        "cordoned, whatever it tolerates": (node("n", cordoned=True), tolerating(operator="Exists"), ""),
        "not ready, whatever it tolerates": (node("n", ready=False), tolerating(operator="Exists"), ""),
        "an exact fit": (node("n", 1, "1Gi"), {}, "n"),
        "no pod slot": ([node("n", pods=1), pod("p", "n")], {}, ""),
        "a resource that the node lacks": (node("n"), {"gpu": 1}, ""),
        "overcommitted in what it does not request": ([node("n"), pod("p", "n", 40)], {"cpu": None}, "n"),
        "a terminating pod holds its room": ([node("n"), pod("p", "n", 8, terminating=True)], {}, ""),
    }
)
def test_taints_and_resources(others, spec, expected):
    assert feasible(fit_of(others, **spec)) == expected


@table(
    {
        "selector": ([], {"nodeSelector": {ZONE: "a"}}, "a1 a2"),
        "selector and affinity": (
            [],
            {"nodeSelector": {ZONE: "a"}, **rules(nodes=[where(expression(HOST, "In", "a2", "b1"))])},
            "a2",
        ),
        "any term": (
            [],
            rules(nodes=[where(expression(ZONE, "In", "b")), where(expression(ZONE, "DoesNotExist"))]),
            "b1 x1",
        ),
        "NotIn passes without the label": ([], rules(nodes=[where(expression(ZONE, "NotIn", "a"))]), "b1 x1"),
        "an empty term": ([], rules(nodes=[{}]), ""),
        "by name": ([], rules(nodes=[{"matchFields": [expression("metadata.name", "In", "a2")]}]), "a2"),
        "Gt is strict and numeric": (
            [node(f"g{value}", labels={"g": value}) for value in ("2", "10", "1_0")],
            rules(nodes=[where(expression("g", "Gt", "2"))]),
            "g10",
        ),
    }
)
def test_node_affinity(others, spec, expected):
    assert feasible(fit_of(NODES, others, **spec)) == expected


def serving(port, **fields):
    return {"containers": [listening(port, **fields)]}


@table(
    {
        "the same port": (pod("p", "a1", **serving(80)), serving(80), "a2 b1 x1"),
        "another port": (pod("p", "a1", **serving(80)), serving(81), ALL),
        "another protocol": (pod("p", "a1", **serving(80)), serving(80, protocol="UDP"), ALL),
        "another address": (pod("p", "a1", **serving(80, hostIP="10.0.0.1")), serving(80, hostIP="10.0.0.2"), ALL),
        "one address against all": (pod("p", "a1", **serving(80)), serving(80, hostIP="10.0.0.2"), "a2 b1 x1"),
        "all addresses against one": (pod("p", "a1", **serving(80, hostIP="10.0.0.1")), serving(80), "a2 b1 x1"),
        "an init container's": (pod("p", "a1", initContainers=[listening(80)]), serving(80), ALL),
        "a sidecar's": (
            pod("p", "a1", initContainers=[listening(80) | {"restartPolicy": "Always"}]),
            serving(80),
            "a2 b1 x1",
        ),
    }
)
def test_host_ports(others, spec, expected):
    assert feasible(fit_of(NODES, others, **spec)) == expected


def test_a_host_network_worker_fits_once_per_node_if_it_declares_a_port():
    ports = [container(requests={"cpu": 4}, ports=[{"containerPort": 29500}])]
    assert placed(fit_of(NODES, hostNetwork=True, containers=ports)) == 4
    assert placed(fit_of(NODES, hostNetwork=True, cpu=4)) == 8


RED = {"matchLabels": {"team": "red"}}


@table(
    {
        "its zone": (db("a1"), rules(near=[term(ZONE, DB)]), "a1 a2"),
        "nobody to follow": ([], rules(near=[term(ZONE, DB)]), ""),
        "the first pod needs only the key": ([], rules(near=[term(ZONE)]), "a1 a2 b1"),
        "the second follows the first": (peers("b1"), rules(near=[term(ZONE)]), "b1"),
        "a pod without the key is not counted": (peers("x1"), rules(near=[term(ZONE)]), "a1 a2 b1"),
        "one pod must match all terms": ([db("a1"), *peers("a1")], rules(near=[term(ZONE, DB), term(HOST)]), ""),
        "every key": (db("a1"), rules(near=[term(ZONE, DB), term(HOST, DB)]), "a1"),
        "no selector": (db("a1"), rules(near=[{"topologyKey": ZONE}]), ""),
        "a terminating pod may be gone by then": (db("a1", terminating=True), rules(near=[term(ZONE, DB)]), ""),
        "or may still be there": (peers("b1", terminating=True), rules(near=[term(ZONE)]), "b1"),
        "only its own namespace": (db("a1", namespace="red"), rules(near=[term(ZONE, DB)]), ""),
        "a listed namespace": (db("a1", namespace="red"), rules(near=[term(ZONE, DB, namespaces=["red"])]), "a1 a2"),
        "a selected namespace": (
            [db("a1", namespace="blue"), db("b1", namespace="red")],
            rules(near=[term(ZONE, DB, namespaceSelector=RED)]),
            "b1",
        ),
    }
)
def test_pod_affinity(others, spec, expected):
    assert feasible(fit_of(NODES, TEAMS, others, **spec)) == expected


NOT_RED = where(expression("team", "NotIn", "red"))
RUNS = [pod("old", "a1", labels=WORKER | {"run": "1"}), pod("new", "b1", labels=WORKER | {"run": "2"})]
RUN_2 = {"labels": WORKER | {"run": "2"}}


@table(
    {
        "its host": (db("a1"), rules(away=[term(HOST, DB)]), "a2 b1 x1"),
        "its zone": (db("a1"), rules(away=[term(ZONE, DB)]), "b1 x1"),
        "a node without the key passes": (db("x1"), rules(away=[term(ZONE, DB)]), ALL),
        "term by term": ([db("a1"), *peers("b1")], rules(away=[term(HOST, DB), term(HOST)]), "a2 x1"),
        "a terminating pod counts": (db("a1", terminating=True), rules(away=[term(HOST, DB)]), "a2 b1 x1"),
        "an empty selector is every pod": (db("a1"), rules(away=[term(HOST, {})]), "a2 b1 x1"),
        "all namespaces": (db("a1", namespace="red"), rules(away=[term(HOST, DB, namespaceSelector={})]), "a2 b1 x1"),
        "NotIn is every namespace": (
            db("a1", namespace="red"),
            rules(away=[term(HOST, DB, namespaceSelector=NOT_RED)]),
            "a2 b1 x1",
        ),
        "matchLabelKeys": (RUNS, RUN_2 | rules(away=[term(HOST, matchLabelKeys=["run", "absent"])]), "a1 a2 x1"),
        "mismatchLabelKeys": (RUNS, RUN_2 | rules(away=[term(HOST, mismatchLabelKeys=["run"])]), "a2 b1 x1"),
        "another pod's": (db("a1", **rules(away=[term(ZONE)])), {}, "b1 x1"),
        "another pod's, for its own namespace": (db("a1", namespace="red", **rules(away=[term(ZONE)])), {}, ALL),
        "another pod's, for ours": (
            db("a1", namespace="red", **rules(away=[term(ZONE, namespaceSelector=NOT_RED)])),
            {},
            "b1 x1",
        ),
        "another pod's, for others": (db("a1", **rules(away=[term(ZONE, namespaceSelector=RED)])), {}, ALL),
        "another pod's, on an unknown node": (db("gone", **rules(away=[term(ZONE)])), {}, ALL),
    }
)
def test_pod_anti_affinity(others, spec, expected):
    assert feasible(fit_of(NODES, TEAMS, others, **spec)) == expected


def test_a_namespace_whose_labels_are_unknown_repels_and_never_attracts():
    others = [*NODES, db("a1", namespace="red")]
    terms = [term(ZONE, DB, namespaceSelector=RED)]
    assert feasible(fit_of(others, unread=["Namespace"], **rules(away=terms))) == "b1 x1"
    assert feasible(fit_of(others, unread=["Namespace"], **rules(near=terms))) == ""


EVEN = peers("a1", "b1")
TAINTED_C = node("c1", labels={ZONE: "c"}, taints=[{"key": "k", "effect": "NoSchedule"}])
IN_A = {"nodeSelector": {ZONE: "a"}}


@table(
    {
        "needs the key": ([], rules(even=[spread(ZONE)]), "a1 a2 b1"),
        "the emptiest zone": (peers("a1"), rules(even=[spread(ZONE)]), "b1"),
        "a wider skew": (peers("a1"), rules(even=[spread(ZONE, 2)]), "a1 a2 b1"),
        "only a preference": (peers("a1"), rules(even=[spread(ZONE, whenUnsatisfiable="ScheduleAnyway")]), ALL),
        "it does not count itself": (db("a1"), rules(even=[spread(ZONE, 1, DB)]), "a1 a2 b1"),
        "terminating pods are not counted": (peers("a1", terminating=True), rules(even=[spread(ZONE)]), "a1 a2 b1"),
        "nor those of other namespaces": (peers("a1", namespace="red"), rules(even=[spread(ZONE)]), "a1 a2 b1"),
        "an empty selector counts nothing": (peers("a1", "a2"), rules(even=[spread(ZONE, 1, {})]), "a1 a2 b1"),
        "too few domains": (EVEN, rules(even=[spread(ZONE, minDomains=3)]), ""),
        "a tainted zone holds the minimum": ([*EVEN, TAINTED_C], rules(even=[spread(ZONE)]), ""),
        "unless taints are honoured": (
            [*EVEN, TAINTED_C],
            rules(even=[spread(ZONE, nodeTaintsPolicy="Honor")]),
            "a1 a2 b1",
        ),
        "a zone that it cannot select does not": (peers("a1"), IN_A | rules(even=[spread(ZONE)]), "a1 a2"),
        "unless affinity is ignored": (peers("a1"), IN_A | rules(even=[spread(ZONE, nodeAffinityPolicy="Ignore")]), ""),
        "only nodes with every key count": (
            peers("a1", "a2", "b1"),
            rules(even=[spread(HOST), spread(ZONE, 5)]),
            "a1 a2 b1",
        ),
        "matchLabelKeys": (RUNS, RUN_2 | rules(even=[spread(ZONE, matchLabelKeys=["run"])]), "a1 a2"),
    }
)
def test_topology_spread(others, spec, expected):
    assert feasible(fit_of(NODES, others, **spec)) == expected


DATA = mounts("data")
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"


@table(
    {
        "anywhere": ([claim("data"), volume("data")], DATA, ALL),
        "node affinity": ([claim("data"), volume("data", where(expression(ZONE, "In", "a")))], DATA, "a1 a2"),
        "fields are not read": (
            [claim("data"), volume("data", {"matchFields": [expression("metadata.name", "In", "a1")]})],
            DATA,
            ALL,
        ),
        "a zone label": ([claim("data"), volume("data", labels={ZONE: "b__c"})], DATA, "b1 x1"),
        "an old zone label": ([claim("data"), volume("data", labels={BETA_ZONE: "a"})], DATA, "a1 a2 x1"),
        "ReadWriteOncePod, unused": ([claim("data", "ReadWriteOncePod"), volume("data")], DATA, ALL),
        "ReadWriteOncePod, in use": ([claim("data", "ReadWriteOncePod"), volume("data"), db("a1", **DATA)], DATA, ""),
    }
)
def test_volumes(others, spec, expected):
    fit = fit_of(NODES, others, **spec)
    assert (feasible(fit), fit.blocked) == (expected, None)


DELETED = claim("data")
DELETED["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"


@table(
    {
        "no claim": ([], DATA, "volume"),
        "no volume": (claim("data"), DATA, "volume"),
        "a lost claim": ([claim("data", phase="Lost"), volume("data")], DATA, "volume"),
        "a deleted claim": ([DELETED, volume("data")], DATA, "volume"),
        "an unbound claim": (claim("data", bound=False), DATA, "volume"),
        "a claim of no known class": (claim("data", bound=False, storageClassName="ssd"), DATA, "volume"),
        "an ephemeral volume with no template": ([], {"volumes": [{"name": "v", "ephemeral": {}}]}, "cannot-judge"),
        "an inline disk": ([], {"volumes": [{"name": "v", "iscsi": {}}]}, "cannot-judge"),
        "DRA": ([], {"resourceClaims": [{"name": "gpu"}]}, "cannot-judge"),
        "a gate": ([], {"schedulingGates": [{"name": "example.com/hold"}]}, "gated"),
        "Kueue's gate": ([], {"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}, None),
    }
)
def test_what_no_room_would_help(others, spec, expected):
    blocked = fit_of(NODES, others, **spec).blocked
    assert (blocked and blocked.code) == expected


def test_volumes_that_went_unread_do_not_block():
    assert fit_of(NODES, unread=["PersistentVolumeClaim"], **DATA).blocked is None
    assert fit_of(NODES, claim("data"), unread=["PersistentVolume"], **DATA).blocked is None


@table(
    {
        "it repels": (db(None), rules(away=[term(ZONE, DB)]), "b1 x1"),
        "its terms repel": (db(None, **rules(away=[term(HOST)])), {}, "a2 b1 x1"),
        "it holds its port": (db(None, **serving(80)), serving(80), "a2 b1 x1"),
        "it does not attract": (db(None), rules(near=[term(ZONE, DB)]), ""),
        "an empty spread selector counts it": (db(None), rules(even=[spread(ZONE, 1, {})]), "a2 b1"),
        "it skews": (pod("db", labels=WORKER), rules(even=[spread(ZONE)]), "b1"),
        "the skew allows it": (db(None), rules(even=[spread(ZONE, 1, DB)]), "a1 a2 b1"),
        "the skew allows it on its node": (pod("db", labels=WORKER), rules(even=[spread(HOST, 2)]), ALL),
        "others could shut its node": (pod("db", labels=WORKER), rules(even=[spread(ZONE, 2)]), "a2 b1"),
    }
)
def test_a_nominated_pod(others, spec, expected):
    fit = fit_of(NODES, nominated(others, "a1"), **spec)
    fit.node_state.add(fit.node_state.cluster.pod("default", "db"), 0)
    assert feasible(fit) == expected


def test_a_nominated_pod_evens_out_no_spread():
    fit = fit_of(NODES, nominated(pod("next", labels=WORKER), "a1"), peers("b1"), **rules(even=[spread(ZONE)]))
    fit.node_state.add(fit.node_state.cluster.pod("default", "next"), 0)
    assert feasible(fit) == "a2"


@table(
    {
        "a port": (db("a1", **serving(80)), serving(80), "didn't have free ports for the requested pod ports"),
        "anti-affinity": (db("a1"), rules(away=[term(HOST, DB)]), "didn't match pod anti-affinity rules"),
        "its anti-affinity": (
            db("a1", **rules(away=[term(HOST)])),
            {},
            "didn't satisfy existing pods anti-affinity rules",
        ),
        "spread": (
            pod("db", "a1", labels=WORKER),
            rules(even=[spread(HOST, minDomains=2)]),
            "didn't match pod topology spread constraints",
        ),
        "a claim": (
            [db("a1", **DATA), claim("data", "ReadWriteOncePod"), volume("data")],
            DATA,
            "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
        ),
    }
)
def test_a_rule_names_the_pod_in_its_way_and_follows_its_removal(others, spec, expected):
    fit = fit_of(node("a1"), pod("idle", "a1"), others, **spec)
    node_state, pods = fit.node_state, fit.node_state.cluster.pods["default"]
    assert (fit.resolved_by_removing(pods["db"]), fit.resolved_by_removing(pods["idle"])) == (True, False)
    with node_state.undo.trial():
        assert fit.refusal() == f"0/1 nodes fit: 1 {expected}"
        node_state.add(pods["db"], 0, -1)
        assert feasible(fit) == "a1"
    assert feasible(fit) == ""


def test_a_node_is_counted_under_the_first_filter_that_refuses_it():
    others = [db("a1", gpu=1, **serving(80)), db("a2", "db-2", gpu=1), db("b1", "db-3"), tainted()]
    spec = {"containers": [listening(80) | {"resources": {"limits": {GPU: 1}}}], **rules(away=[term(HOST, DB)])}
    assert fit_of(zoned("a1 a2 b1", gpu=1), others, **spec).tally() == {
        "untolerated taint {k: v}": 1,
        "didn't have free ports for the requested pod ports": 1,
        f"Insufficient {GPU}": 1,
        "didn't match pod anti-affinity rules": 1,
    }


def test_rules_that_cannot_touch_a_pod_cost_it_nothing():
    others = db("a1", **serving(80), **rules(away=[term(HOST, DB)]))
    assert fit_of(NODES, others, claim("data"), volume("data"), **DATA).rules == []


def test_the_terms_of_a_pod_placed_later_count():
    fit = fit_of(NODES)
    assert fit.rules == []
    loner = admit(fit.node_state.cluster, "default", template(DB, **rules(away=[term(ZONE)]))).pod
    fit.node_state.add(loner, 0)
    assert feasible(fit) == "b1 x1"


def test_a_rule_met_later_counts_the_pods_placed_before():
    fit = fit_of(NODES)
    fit.node_state.add(fit.pod, 2)
    follower = admit(fit.node_state.cluster, "default", template(DB, **rules(near=[term(ZONE)]))).pod
    assert feasible(Fit(fit.node_state, follower, growth=True)) == "b1"


@pytest.mark.parametrize(("keys", "expected"), [([], 4), (["job-name"], 8)])
def test_jobs_in_one_plan_keep_apart_as_their_terms_say(keys, expected):
    jobs = [job(name, 1, 1, 9, labels=WORKER, **rules(away=[term(HOST, matchLabelKeys=keys)])) for name in "ab"]
    assert sum(targets(plan_of(NODES, jobs, workers(jobs[0], ["a1"]), workers(jobs[1], ["a2"]))).values()) == expected


def test_due_workers_that_differ_only_in_a_matched_label_share_a_node():
    jobs = [job(name, 1, 1, 1, labels=WORKER, **rules(away=[term(HOST, matchLabelKeys=["job-name"])])) for name in "ab"]
    assert [line.status for line in plan_of(node("n"), jobs).waiting] == ["fits", "fits"]
