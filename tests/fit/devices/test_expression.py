import msgspec
import pytest

from autoscaler.fit.devices.expression import Expression, contents
from autoscaler.model.kube.dra import Device
from tests.support.dra import DRIVER, PCIE_ROOT, device

OWN, MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"
ATTRIBUTES = {"productName": "NVIDIA H100", "uuid": "GPU-1", "v": {"version": "1.2.3-rc.10"}, PCIE_ROOT: "pci0"}


@pytest.mark.parametrize(
    "text",
    [
        f"{MEMORY} == quantity('81920Mi') && {MEMORY}.isGreaterThan(quantity('80G'))",
        f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
        "quantity('100u').isLessThan(quantity('1m')) && sign(quantity('-1')) == -1 && !isQuantity('x')",
        f"{OWN}.v.isLessThan(semver('1.2.3')) && {OWN}.v.isGreaterThan(semver('1.2.3-rc.9')) && {OWN}.v.minor() == 2",
        "semver('v1.02', true) == semver('1.2.0+build') && !isSemver('1.2')",
        f"cel.bind(g, {OWN}, g.productName.lowerAscii().matches('h100$'))",
        "device.attributes['other.example'].?model.orValue('none') == 'none'",
        "!('other.example' in device.attributes) || device.attributes['other.example'].model == 'x'",
        f"'uuid' in {OWN} && !has({OWN}.absent) && device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'",
        f"{OWN}.exists(name, name == 'uuid') && {OWN}['uu' + 'id'] == 'GPU-1' && {OWN}.size() == 4",
        f"{OWN}.absent == 1 || true",
    ],
)
def test_a_selector_holds_and_its_negation_does_not(text):
    one = msgspec.convert(device("gpu-0", attributes=ATTRIBUTES), Device)
    for parsed, expected in ((Expression(text), True), (Expression(f"!({text})"), False)):
        (content,) = contents([(DRIVER, one)], parsed.reads)
        assert parsed.evaluate(content) is expected


def test_devices_that_differ_only_in_what_is_not_read_have_one_content():
    devices = [(DRIVER, msgspec.convert(device("gpu", attributes={"uuid": uuid}), Device)) for uuid in "ab"]
    texts = f"{OWN}.type == 'gpu'", f"cel.bind(g, {OWN}, g.type == 'gpu')", f"{OWN}.uuid == 'a'", f"size({OWN}) > 1"
    assert [len(set(contents(devices, Expression(text).reads))) for text in texts] == [1, 1, 2, 2]
