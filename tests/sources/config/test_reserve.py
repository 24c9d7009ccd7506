import pytest

from autoscaler.model.errors import InputError
from autoscaler.sources.config.settings import load_settings

SHAPE = "count: 1, requests: {cpu: 1}"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (f"{SHAPE}, when: Mon-Fry 08:00-19:00", "when: 'Fry' is not a day"),
        (f"{SHAPE}, when: Mon 8-19", "when: '8-19' is not a span of hours"),
        (f"{SHAPE}, when: Mon 08:00-25:00", "when: '08:00-25:00' is not a span of hours"),
        (f"{SHAPE}, when: Mon 08:00-08:00", "when: '08:00-08:00' begins as it ends"),
        (f"{SHAPE}, when: Mon 08:00-19:00 Berlin", "when: 'Berlin' is not a time zone; did you mean Europe/Berlin?"),
        (f"{SHAPE}, when: Mon 08:00-19:00 ../UTC/x", "when: '../UTC/x' is not a time zone"),
        (f"{SHAPE}, when: Mon 08:00-12:00 13:00-19:00 UTC", "when: '13:00-19:00 UTC' is not one time zone"),
        (f"{SHAPE}, when: ''", "when: it is empty"),
        (f"{SHAPE}, when: 0 8 * * 1-5", "when: '0' is not a span of hours"),
        (f"{SHAPE}, tolerations: [{{key: a, operator: exist}}]", "tolerations: toleration 1: unknown operator"),
        ("count: 0, requests: {cpu: 1}", "count: 0 is not a number of pods"),
        ("count: 1, requests: {cpu: 0}", "requests: give what one pod asks for"),
        ("count: 1.5, requests: {cpu: 1}", "count: '1.5' is not a whole number"),
        ("count: 1", "it needs requests"),
    ],
)
def test_a_bad_reserve_names_the_place(tmp_path, entry, said):
    (path := tmp_path / "config.yaml").write_text(f"reserve:\n  - {{{SHAPE}}}\n  - {{{entry}}}\n")
    with pytest.raises(InputError) as error:
        load_settings(path)
    assert f"config.yaml: reserve: entry 2: {said}" in str(error.value)
    assert ("Mon-Fri 08:00-19:00 Europe/Berlin" in str(error.value)) == ("when" in entry)


def test_a_count_may_be_quoted(tmp_path):
    (path := tmp_path / "config.yaml").write_text("reserve: [{count: '4', requests: {cpu: 1}}]")
    assert load_settings(path).reserve[0].count == 4
