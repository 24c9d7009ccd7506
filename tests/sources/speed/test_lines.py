import pytest

from autoscaler.model.settings import LogPattern, SpeedSettings
from autoscaler.model.times import format_time
from autoscaler.sources.speed.lines import LogReader, line_formats

OWN = LogPattern(r"seen (?P<work>\d+) images")
LOSS = "{'loss': '1.5', 'grad_norm': '0.9', 'epoch': '%s'}"
TOKENS = "{'loss': 1.5, 'epoch': 0.1, 'num_input_tokens_seen': %d}"


def reader():
    return LogReader(line_formats(SpeedSettings(logs=True, patterns=(OWN,))))


def read(*lines, by=None):
    """The lines are 10 s apart. Gives the format, speed and progress of each sample."""
    text = "".join(f"{format_time(10 * i)} {line}\n" for i, line in enumerate(lines))
    return [(found.format.name.partition("pattern-")[0], *found[2:4]) for found in (by or reader()).read(text, 100)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["train:  25%|██▌  | 50/200 [00:40<02:00,  1.25it/s]"], [("tqdm", None, 0.25)]),
        ([" 25%|██▌  | 50/200 [00:40<02:00,  1.25it/s]"], [("tqdm", None, 0.25)]),
        (["Loading checkpoint shards:  50%|█  | 1/2 [00:04<00:04,  4.00s/it]"], []),
        (
            [LOSS % 0.24, "\r 25%|█  | 50/200 [03:20<10:00,  4.00s/it]"],
            [("hugging-face", 0.25, 0.25), ("tqdm", None, 0.25)],
        ),
        (
            [LOSS % 0.75, "\r 25%|█  | 50/200 [03:20<10:00,  4.00s/it]"],
            [("hugging-face-run", 450, 0.25), ("tqdm", None, 0.25)],
        ),
        ([LOSS % 0.25, LOSS % 0.75], []),
        ([LOSS % 1.25, LOSS % 1.75], [("hugging-face-log", 0.05, None)]),
        ([TOKENS % 1000, TOKENS % 6000], [("hugging-face-tokens", 500, None)]),
        (["Epoch 3:  40%|██  | 200/500 [01:20<02:00,  2.50it/s, v_num=0]"], [("lightning-epoch", 1800, None)]),
        (
            [
                "Epoch 3:  80%|██  | 400/500 [00:10<00:02, 40.00it/s]",
                "Epoch 3:  84%|██  | 420/500 [00:20<00:04, 21.00it/s]",
            ],
            [("lightning-epoch", 28800, None), ("lightning-epoch", 1440, None)],
        ),
        (
            [" iteration  100/  400 | elapsed time per iteration (ms): 2000.0 | global batch size:  64 |"],
            [("megatron", 32, 0.25)],
        ),
        (
            ["global_step=9, RunningAvgSamplesPerSec=200.5, CurrSamplesPerSec=210.5, MemAllocated=9GB"],
            [("deepspeed", 210.5, None)],
        ),
        (
            ["[rank0]:INFO - \x1b[31mstep: 40  \x1b[32mloss:  6.9  \x1b[34mtps: 6,150  mfu: 36%"],
            [("torchtitan", 6150, None)],
        ),
        (["INFO - validate step: 40  loss:  6.9  tps: 9,000"], []),
        (["seen 100 images", "seen 400 images", "seen 50 images", "seen 250 images"], [("", 30, None), ("", 20, None)]),
    ],
)
def test_what_each_kind_of_line_gives(lines, expected):
    assert read(*lines) == expected


@pytest.mark.parametrize(
    "evaluation", [" 50%|█ | 5/10 [00:01<00:01,  9.00it/s]", "\r 50%|█ | 450/900 [00:05<00:05, 90.00it/s] \x1b[A"]
)
def test_an_evaluations_bar_is_not_the_trainings(evaluation):
    lines = (LOSS % 0.15, " 25%|█ | 50/200 [00:05<10:00,  2.00it/s]", evaluation)
    assert read(*lines) == [("hugging-face", 2, 0.25), ("tqdm", None, 0.25)]


def test_a_line_counts_once():
    same, line = reader(), "RunningAvgSamplesPerSec=1, CurrSamplesPerSec=2"
    assert [len(read(*[line] * count, by=same)) for count in (1, 1, 2)] == [1, 0, 1]
