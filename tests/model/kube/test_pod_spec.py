import pytest

from autoscaler.model.kube.pod_spec import Taint, Toleration


@pytest.mark.parametrize(
    ("operator", "limit", "value", "tolerates"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Lt", "900", "950", False),
        ("Lt", "0", "-1", True),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Lt", "", "1", False),
    ],
)
def test_gt_and_lt_compare_the_taints_value_as_an_integer(operator, limit, value, tolerates):
    assert Toleration("sla", operator, limit).tolerates(Taint("sla", value, "NoSchedule")) is tolerates
