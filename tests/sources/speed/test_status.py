import pytest

from autoscaler.model.times import parse_time
from autoscaler.sources.speed.status import StatusLine, StatusReader, framework_in

STAMP = "2026-03-03T03:00:00.5Z"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('autoscale: {"saved_step": 1200}', StatusLine(saved_step=1200)),
        ('[rank0]: 5%|#| 1/20\rautoscale: {"step": 3.0, "loss": [1], "ready": 7}\r', StatusLine(step=3, ready=7)),
        ('autoscale: {"sizes": [1, 2], "takes_requests": true}', StatusLine(sizes=(1, 2), takes_requests=True)),
        ('autoscale: {"step": -1}', None),
        ('autoscale: {"step": 1', None),
        ('autoscale: {"samples": 1e300}', None),
        ("autoscale: {" + '"a": [' * 5000, None),
        ("autoscale: done", None),
    ],
)
def test_a_status_line_is_read_once_whatever_precedes_it(line, expected):
    reader, now = StatusReader(), parse_time(STAMP) + 4
    assert reader.read(f"{STAMP} {line}\n", now) == ([(4, expected)] if expected else [])
    assert reader.read(f"{STAMP} {line}\n", now + 1) == []


@pytest.mark.parametrize(
    ("text", "framework"),
    [
        ("{'loss': '0.01025', 'learning_rate': '1e-05', 'epoch': '0.35'}", "Trainer"),
        ("[INFO|trainer.py:2414] >> ***** Running training *****", "Trainer"),
        ("GPU available: True (cuda), used: True\nTPU available: False, using: 0 TPU cores", "Lightning"),
        ("Epoch 0:  10%|#  | 30/300 [00:03<00:27,  9.00it/s, v_num=0]", "Lightning"),
        ("Epoch 0:  10%|#  | 30/300 [00:03<00:27,  9.00it/s]\nloss 0.3", ""),
    ],
)
def test_a_stock_framework_shows_in_its_log(text, framework):
    assert framework_in(text) == framework
