"""What the library reads of its pod: the downward API's annotations, and the mounts."""

import json

import pytest
from autoscale_train import checkpoints
from autoscale_train.protocol import Request, read_request

UNTIL = 4102444800  # 2100-01-01


def line(**fields):
    request = {"id": "7", "workers": 4, "until": "2100-01-01T00:00:00Z"} | fields
    return "autoscale/request=" + json.dumps(json.dumps({name: value for name, value in request.items() if value}))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSCALE_ANNOTATIONS", str(tmp_path / "annotations"))
    return tmp_path / "annotations"


@pytest.mark.parametrize(
    "text",
    [
        line(),
        f'a="b=\\x00\\n"\n{line()}\nz="é"',
        f"\ufeff{line()}\r\n",
        line(until="2100-01-01T01:00:00.000+01:00"),
        line(id=7, later="field"),
    ],
)
def test_a_request_is_read(file, text):
    file.write_text(text)
    assert read_request() == Request("7", 4, UNTIL)


@pytest.mark.parametrize(
    "text", [None, "", 'autoscale/request=""', "other." + line(), line(until="2020-01-01T00:00:00Z")]
)
def test_there_is_no_request(file, text, capsys):
    if text is not None:
        file.write_text(text)
    assert read_request() is None
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "text",
    [
        line(until=None),
        line(until=5),
        line(until="2100-01-01T00:00:00"),
        line(workers="many"),
        'autoscale/request="[1]"',
        line()[:-9],
    ],
)
def test_a_faulty_request_is_named_once_and_stops_nothing(file, text, capsys):
    file.write_text(text)
    assert [read_request(), read_request()] == [None, None]
    assert capsys.readouterr().err.count(f"ignoring autoscale/request in {file}") == 1


@pytest.mark.parametrize(
    ("folder", "ends"),
    [("/out", True), ("/scratch/run", True), ("/dev/shm/x", True), ("/data/run", False), ("/database", True)],
)
def test_a_folder_that_ends_with_its_pod(tmp_path, monkeypatch, folder, ends):
    (tmp_path / "mountinfo").write_text(
        "1 0 0:50 / / rw master:1 - overlay overlay rw\n"
        "2 1 0:51 / /dev/shm rw - tmpfs shm rw\n"
        "3 1 8:1 /var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/s /scratch rw - ext4 /dev/sda1 rw\n"
        "4 1 0:52 / /data rw - nfs4 server:/data rw\n"
    )
    monkeypatch.setattr(checkpoints, "MOUNTS", tmp_path / "mountinfo")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert checkpoints.ends_with_the_pod(checkpoints.Path(folder)) is ends
