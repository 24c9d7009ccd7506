from fractions import Fraction
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.sources.config.settings import load_settings, with_setting
from tests.support.builders import GPU

KIND = """
kinds:
  - apiVersion: example.com/v1
    kind: Run
    plural: runs
    replicas: spec.size
    template: spec.pod
    pod-labels: {run: "{name}", version: 1.10}
    fixed_parts: [{podLabels: {role: leader}}]
    suspended: {spec.suspend: [true]}
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text):
    Path("config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings("config.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "max_load_desired: 0.9",
        "max-load-desired: 90%",
        "maxLoadDesired: '90 %'",
        "max_load_desired: .90",
        "max_load_desired: 9E-01",
        '{"max_load_desired": 0.9}',
        "\ufeff---\r\nmax_load_desired: 90%  # headroom\r\ncooldown:\r\n",
        "max_load_desired: 90%\r\n".encode("utf-16"),
        f"max_load_desired: {{CPU: 0.9, memory: 90%, {GPU}: '0.9'}}",
    ],
)
def test_every_spelling_of_a_ceiling_is_exactly_the_same(text):
    ceiling = load(text).max_load_desired
    assert [ceiling.of(name) for name in ("cpu", "memory", GPU, "pods")] == [Fraction(9, 10)] * 3 + [1]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "{}", "jobs:\nnamespaces: []"])
def test_an_empty_config_gives_the_defaults(text):
    assert load(text) == Settings()


def test_the_default_config_states_the_defaults():
    stated, defaults = (
        vars(s).copy() for s in (load_settings(Path(__file__).parents[3] / "configs/default.yaml"), Settings())
    )
    ceilings = [[s["max_load_desired"].of(name) for name in ("cpu", "memory", GPU)] for s in (stated, defaults)]
    assert ceilings[0] == ceilings[1]
    assert stated | {"max_load_desired": None} == defaults | {"max_load_desired": None}


def test_a_rule_gives_its_settings_as_annotations():
    [rule] = load("""
jobs:
  - kind: Job
    namespace: ml-*
    labels: {version: 1.10, spot: true, tier: no}
    max-replicas: 8.0
    sizes: [2, 4, 8]
    throughput: {2: 100, 4: 190.5}
    paused: no
""").jobs
    assert (rule.kind, rule.namespace, rule.name) == ("Job", "ml-*", "*")
    assert rule.labels.match_labels == {"version": "1.10", "spot": "true", "tier": "no"}
    assert rule.annotations == {"max-replicas": "8", "sizes": "2,4,8", "throughput": "2=100 4=190.5", "paused": "false"}


def test_a_rule_takes_a_kubernetes_label_selector():
    [rule] = load("jobs: [{labels: {matchExpressions: [{key: team, operator: NotIn, values: [web]}]}}]").jobs
    assert [rule.labels.matches({"team": team}) for team in ("ml", "web")] == [True, False]


def test_a_kind_of_ones_own_can_be_declared_and_selected():
    [kind] = load(KIND + "jobs: [{kind: Run}]").kinds
    assert (kind.api_version, kind.pod_labels) == ("example.com/v1", {"run": "{name}", "version": "1.10"})
    assert (kind.fixed_parts[0].pod_labels, kind.suspended) == ({"role": "leader"}, {"spec.suspend": (True,)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coldown: 1m", "unknown key 'coldown'; did you mean 'cooldown'?"),
        ("max_load: 0.9", "did you mean 'max_load_desired'?"),
        ("zzz: 1", "choose from max_load_desired, cooldown"),
        ("- cooldown: 1m", "expected `key: value` pairs, found a list"),
        ("cooldown: 1m\ncooldown: 2m", "line 2: the key 'cooldown' is given twice"),
        ("min_gain: 0.1\nmin-gain: 0.2", "min_gain is given twice"),
        ("max_load_desired: 90", "max_load_desired: 90 is above 1, which is 100%; did you mean 90%?"),
        ("max_load_desired: {cpu: 90}", "max_load_desired: cpu: 90 is above 1"),
        ("max_load_desired: 120%", "120% is above 1"),
        ("max_load_desired: 0", "must be above 0"),
        ("max_load_desired: -0.5", "is not a share"),
        ("max_load_desired: .nan", "is not a share"),
        ("max_load_desired: true", "is not a share"),
        ("max_load_desired: 0,9", "did you mean 0.9?"),
        ("max_load_desired: {gpu: 0.9}", "did you mean 'nvidia.com/gpu'?"),
        ("max_load_desired: {mem: 0.9}", "did you mean 'memory'?"),
        ("cooldown: 90", "cooldown: 90 has no unit; did you mean 90s?"),
        ("cooldown: soon", "cooldown: 'soon' is not a duration"),
        ("policy: thruput", "did you mean 'throughput'?"),
        ("namespaces: [ml-*]", "'ml-*' is not a namespace's name"),
        ("jobs: [{name: ml/bert}]", "'ml/bert' can match no name; give the namespace under its own key"),
        ("jobs: [{name: ^bench-.+}]", "can match no name; use lower case, with * for any text"),
        ("jobs: {name: a}", "jobs: expected a list"),
        ("jobs: [{max_replicas: 4}]", "jobs: rule 1: it needs kind, namespace, name or labels"),
        ("jobs: [{kind: Job, name: null}]", "rule 1: name is empty"),
        ("jobs: [{kind: Job, labels: {matchLabels: {}}}]", "labels: it is empty"),
        ("jobs: [{name: a}, {name: b, max_replica: 4}]", "rule 2: unknown key 'max_replica'; did you mean"),
        ("jobs: [{name: a, max_replicas: many}]", "rule 1: max_replicas: 'many' is not a whole number"),
        ("jobs: [{name: a, min_replicas: 8, max_replicas: 4}]", "min_replicas (8) is above max_replicas (4)"),
        ("jobs: [{kind: statefulset}]", "unknown kind 'statefulset'; did you mean 'StatefulSet'?"),
        ("jobs: [{labels: {matchExpressions: [{key: a, operator: In}]}}]", "In needs values"),
        ("kinds: [{kind: Run}]", "kinds: entry 1: it needs api_version, plural, replicas, template"),
        (KIND.replace("plural:", "plurals:"), "did you mean 'plural'?"),
        (KIND.replace("spec.size", "size"), "kinds: entry 1: replicas: 'size' is not a path under spec"),
        (KIND + KIND.removeprefix("\nkinds:"), "Run is given twice"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(text, message):
    with pytest.raises(InputError) as raised:
        load(text)
    assert str(raised.value).startswith("config.yaml")
    assert message in str(raised.value)


KEYS = ["max_load_desired", "cooldown", "policy", "min_gain", "namespaces", "jobs", "kinds", "name", "kind", "labels"]
KEYS += ["matchLabels", "matchExpressions", "key", "operator", "values", "sizes", "throughput", "min_replicas", "cpu"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "*", "0,9", "90%", "2m", "In", "["]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


def test_any_value_under_any_key_is_read_or_refused_with_a_message():
    [kind] = yaml.safe_load(KIND)["kinds"]

    @given(st.sampled_from(KEYS), st.sampled_from(list(kind)), VALUES)
    def check(key, kind_key, value):
        for config in ({key: value}, {"jobs": [{"name": "a", key: value}]}, {"kinds": [kind | {kind_key: value}]}):
            try:
                load(yaml.safe_dump(config))
            except InputError as error:
                assert str(error).startswith("config.yaml")
                assert "AsTyped" not in str(error)

    check()


@pytest.mark.parametrize("written", [{"pool": "owned"}, {"matchLabels": {"pool": "owned"}}])
def test_fixed_nodes_is_a_selector_that_may_not_be_empty(written):
    selector = with_setting(Settings(), "fixed_nodes", written, "fixed_nodes").fixed_nodes
    assert selector.matches({"pool": "owned"}) and not selector.matches({"pool": "spot"})
    with pytest.raises(InputError, match="fixed_nodes: it is empty"):
        with_setting(Settings(), "fixed_nodes", {}, "fixed_nodes")
