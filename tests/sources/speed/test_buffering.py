"""Bars as they reach us through containerd and the kubelet, from the reader to a verdict on a growth."""

import random

import pytest

from autoscaler.model.times import format_time
from autoscaler.sources.speed.lines import KNOWN, MOST_LINES, LogReader
from autoscaler.speed.estimator import Estimator

START, PIECE, INTERVAL = 1_800_000_000, 16384, 15


class ContainerLog:
    """containerd stores a stream's output at a newline, or once it has 16 KiB of it."""

    def __init__(self, buffered=True):
        self.entries, self._held, self._buffered = [], {"stdout": b"", "stderr": b""}, buffered

    def write(self, at, stream, text):
        held = self._held[stream] + text.encode()
        while len(held) > PIECE:
            self.entries.append((at, held[:PIECE]))
            held = held[PIECE:]
        if held.endswith(b"\n") or not self._buffered:
            self.entries.append((at, held.removesuffix(b"\n") + b"\n"))
            held = b""
        self._held[stream] = held

    def tail(self, since):
        """The kubelet puts a time only before an entry that starts a line."""
        text, starts_line = b"", True
        for at, data in self.entries[-MOST_LINES:]:
            if at >= since:
                text += f"{format_time(at)} ".encode() * starts_line + data
            starts_line = data.endswith(b"\n")
        return text.decode(errors="replace")


def bar(step, total, elapsed, name=""):
    clock = f"{int(elapsed) // 60:02}:{int(elapsed) % 60:02}"
    return f"\r{name}{100 * step // total:3}%|▏         | {step}/{total} [{clock}<9:59:59, {elapsed / step:5.2f}s/it]"


def trainer(total, epoch, every=10, tokens=0):
    def writes(step, elapsed):
        yield "stderr", bar(step, total, elapsed)
        if not step % every:
            seen = f", 'num_input_tokens_seen': {tokens * step}" * bool(tokens)
            yield "stdout", f"{{'loss': '1.2', 'epoch': '{epoch(step):.4g}'{seen}}}\n"

    return writes


def lightning(total):
    return lambda step, elapsed: [("stdout", bar(step, total, elapsed, "Epoch 0: "))] * 2


def measure(writes, step_seconds, gpus, source="", buffered=True):
    """The source, the speed, and the minutes that it took to measure."""
    log, reader, estimator, noise = ContainerLog(buffered), LogReader(KNOWN, source), Estimator(180), random.Random(1)
    estimator.at_size(START, gpus, START)
    step, done = 0, START + step_seconds
    for now in range(START + INTERVAL, START + 7200, INTERVAL):
        while done <= now:
            step += 1
            for stream, text in writes(step, done - START):
                log.write(done, stream, text)
            done += step_seconds * noise.gauss(1, 0.02)
        for sample in sorted(reader.read(log.tail(now - INTERVAL - 1), now), key=lambda s: KNOWN.index(s.format)):
            if sample.speed and (source := source or sample.format.name) == sample.format.name:
                estimator.add_speed(now - sample.age, sample.speed * (gpus if sample.format.per == "gpu" else 1))
        if estimator.curve:
            return source, estimator.curve[0][1], (now - START) / 60
    pytest.fail("no speed in two hours")


MORE_IN_A_STEP, THE_SAME_IN_A_STEP = 2 * 2 / 2.3, 2 / 2.3
JOBS = {
    "a stream": (lambda gpus: trainer(20000, lambda step: step / 20000), MORE_IN_A_STEP),
    "one epoch": (lambda gpus: trainer(40000 // gpus, lambda step: step * gpus / 40000), MORE_IN_A_STEP),
    "three epochs": (lambda gpus: trainer(60000 // gpus, lambda step: step * gpus / 20000), MORE_IN_A_STEP),
    "tokens": (lambda gpus: trainer(20000, lambda step: step / 20000, tokens=512 * gpus), MORE_IN_A_STEP),
    "one global batch": (lambda gpus: trainer(20000, lambda step: step / 5000), THE_SAME_IN_A_STEP),
    "an epoch of 0": (lambda gpus: trainer(500000, lambda step: 0), THE_SAME_IN_A_STEP),
    "Lightning": (lambda gpus: lightning(40000 // gpus), MORE_IN_A_STEP),
    "Lightning with one global batch": (lambda gpus: lightning(20000), THE_SAME_IN_A_STEP),
}


@pytest.mark.parametrize("buffered", [True, False])
@pytest.mark.parametrize(("job", "gain"), JOBS.values(), ids=JOBS)
def test_a_growth_is_measured_as_what_it_gains(job, gain, buffered):
    source, before, _ = measure(job(2), 2, 2, buffered=buffered)
    _, after, _ = measure(job(4), 2.3, 4, source, buffered)
    assert after / before == pytest.approx(gain, rel=0.05)


@pytest.mark.parametrize("step_seconds", [0.5, 2])
def test_a_buffered_bar_is_measured_within_a_probation(step_seconds):
    assert measure(lightning(20000), step_seconds, 2)[2] <= 10
    seldom = trainer(20000, lambda step: step / 5000, every=500)
    assert measure(seldom, step_seconds, 2, "hugging-face-run")[2] <= 10


def test_what_a_piece_holds_from_before_a_restart_is_left_out():
    before = "".join(bar(step, 2000, step) for step in range(500, 600))
    after = "".join(bar(600 + step, 1000, 4 * step) for step in range(1, 50))
    samples = LogReader(KNOWN, "hugging-face").read(before + after, START)
    speeds = [(sample.speed, sample.length) for sample in samples if sample.speed]
    assert len(speeds) > 8 and set(speeds[-8:]) == {(0.25, 1000)}
    assert max(sample.age for sample in samples if sample.speed) <= 4 * 49


def test_speeds_that_were_stored_in_batches_a_second_go_on_in_that_unit():
    samples = LogReader(KNOWN, "lightning").read(bar(5, 100, 10, "Epoch 0: "), START)
    assert [(s.speed, s.format.per) for s in samples if s.format.name == "lightning"] == [(0.5, "gpu")]
