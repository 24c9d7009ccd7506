"""Turns one job's noisy samples into its speed at each size, its finish time and the cost of its restarts."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, linear_regression, median

from autoscaler.model.status import Curve
from autoscaler.speed.curve import MARGIN

_FEWEST, _MANY, _KEPT = 8, 40, 240
_ERROR, _ERROR_OF_MANY = 0.015, 0.025
"""A speed counts once its standard error is under the first share of it, or under the second after many samples."""
_ROUGH_ERROR = 0.05
"""Enough where more samples would not change what is done next. A precise speed follows if the job keeps that size."""
_TRIMMED = 0.1
"""At each end, so that a checkpoint or a counter's reset does not move the mean."""
_DRIFT = 0.25
_STALL = 600
"""Seconds for which Ready workers may do no work after a resize, as while they load a checkpoint."""
_STALLED_SPEED = 0.01
"""Of its best, in place of 0, which a curve cannot hold."""
_MOST_SIZES = 12
_LONGEST_RESTART = 3600
_LONGEST_RUN = 10 * 365 * 86400


class Estimator:
    """One job's measured speeds, and its samples since its last resize. It reads no clock."""

    def __init__(self, settle: float, curve: Curve = (), restart_cost: float | None = None) -> None:
        """`curve` and `restart_cost` are what was measured before."""
        self.restart_cost = restart_cost
        self.silent_when_idle = False
        """Whether a gap in the samples means that the job did no work, as in a log."""
        self.loses_work = False
        """Whether a resize sets it back to a save, so that its progress does not show the cost of the restart alone."""
        self._settle, self._speeds = settle, dict(curve)
        self._size, self._ready, self._resized = 0, math.inf, math.inf
        self._working = self._measured = self._rough = False
        self._samples: deque[tuple[float, float]] = deque(maxlen=_KEPT)
        self._since_resize: list[tuple[float, float]] = []
        self._progress: deque[tuple[float, float]] = deque(maxlen=_KEPT)
        self._last_speed = self._stale_speed = math.nan
        self._before_resize: tuple[float, float] | None = None
        """The last progress at the size before."""
        self._progress_repeats = False

    @property
    def curve(self) -> Curve:
        """The sizes that have been measured well enough to act on."""
        return tuple(sorted(self._speeds.items()))

    @property
    def settled_at(self) -> float:
        """From when samples count."""
        return self._ready + self._settle

    def at_size(self, now: float, size: int, ready_since: float | None) -> None:
        """Call it before each sample. `ready_since` is when all its workers were Ready, and None while they are not."""
        if size != self._size:
            if self._size:
                self._resized, self._stale_speed = now, self._last_speed
                self._before_resize = self._progress[-1] if self._progress else None
            self._size, self._ready, self._since_resize = size, math.inf, []
            self._samples.clear()
            self._rough = False
            self._measured = size in self._speeds and self._resized == math.inf
        if ready_since is None:
            self._ready = math.inf
        elif self._ready == math.inf or ready_since > self._ready:
            self._ready = ready_since if self._resized == math.inf else max(ready_since, self._resized)
            self._working = False
            self._progress.clear()

    def add_speed(self, at: float, speed: float) -> None:
        """Work a second, of the whole job."""
        # A gauge that has not moved since before the resize tells nothing of this size.
        if not 0 <= speed < 1e29 or (speed and speed == self._stale_speed):
            return
        self._last_speed = speed
        if at >= self._resized and not self._measured and len(self._since_resize) < _KEPT:
            self._since_resize.append((at, speed))
        if at < self.settled_at or (self._samples and at <= self._samples[-1][0]):
            self._working |= speed > 0 and at >= self._ready
            return
        if not speed and at < self._ready + _STALL and not any(value for _, value in self._samples):
            self._working = False
            return
        if speed and not self._working and any(not value for _, value in self._since_resize[-2:]):
            self._ready, self._working = at, True  # Its work has only now begun.
            self._samples.clear()
            return
        self._working = True
        # We may ask more often than the source is updated.
        if self._samples and speed == self._samples[-1][1] and at - self._samples[-1][0] < max(self._settle / 6, 1.5):
            return
        self._samples.append((at, speed))
        self._conclude()

    def add_progress(self, at: float, done: float) -> None:
        """The share of its work that is done, from 0 to 1."""
        if not 0 <= done <= 1 or at < self.settled_at or (self._progress and at <= self._progress[-1][0]):
            return
        if self._progress and done < self._progress[-1][1] / 2:
            self._progress_repeats = True  # It counts an epoch, or some other part of the work.
        self._progress.append((at, done))

    def finishes_at(self) -> float | None:
        """At its present size. None until its progress has been steady for a while."""
        if not (line := self._progress_line()):
            return None
        at, done, rate = line
        return at + max(1 - done, 0) / rate if 1 - done < rate * _LONGEST_RUN else None

    def _conclude(self) -> None:
        if len(self._samples) < _FEWEST:
            return
        speed, error = _mean([value for _, value in self._samples])
        if error > speed * (_ERROR if len(self._samples) < _MANY else _ERROR_OF_MANY):
            if not (self._measured or self._rough) and self._is_clear(speed, error):
                self._speeds[self._size], self._rough = _rounded(speed), True
                self._keep_few()
            return
        if self._measured:
            # Its work has changed, as by longer sequences. That says nothing of which size is best.
            if speed > 1e-29 and abs(speed / self._speeds[self._size] - 1) > _DRIFT:
                factor = speed / self._speeds[self._size]
                scaled = {size: _rounded(old * factor) for size, old in self._speeds.items()}
                stalled = self._speeds[self._size] <= 2 * _STALLED_SPEED * max(self._speeds.values())
                self._speeds = self._speeds | {self._size: _rounded(speed)} if stalled else scaled
        elif (speed := max(speed, _STALLED_SPEED * max(self._speeds.values(), default=0))) > 1e-29:
            self._speeds[self._size], self._measured = _rounded(speed), True
            self._note_restart(speed)
            self._keep_few()
        self._samples.clear()

    def _is_clear(self, speed: float, error: float) -> bool:
        """Whether it is plainly faster or slower than at its best size so far. Below that, a known speed stands."""
        best, fastest = max(self._speeds.items(), key=lambda point: point[1], default=(0, 0))
        apart = abs(speed - fastest) - 3 * error > max(fastest * MARGIN, 1e-29)
        return apart and (self._size > best or self._size not in self._speeds) and error <= speed * _ROUGH_ERROR

    def _keep_few(self) -> None:
        if len(self._speeds) > _MOST_SIZES:
            del self._speeds[self._least_telling()]

    def _least_telling(self) -> int:
        """The size whose neighbours are nearest to each other."""
        sizes, fastest = sorted(self._speeds), max(self._speeds, key=self._speeds.__getitem__)
        inner = [i for i in range(1, len(sizes) - 1) if sizes[i] not in (self._size, fastest)]
        return sizes[min(inner, key=lambda i: sizes[i + 1] / sizes[i - 1])]

    def _progress_line(self) -> tuple[float, float, float] | None:
        """The time of the last sample, the progress then, and its rate."""
        samples = self._progress
        if self._progress_repeats or len({done for _, done in samples}) < 3:
            return None
        last = samples[-1][0]
        if last - samples[0][0] < self._settle / 2:
            return None
        rate, done = linear_regression([at - last for at, _ in samples], [done for _, done in samples])
        return (last, done, rate) if rate > 0 else None

    def _note_restart(self, speed: float) -> None:
        """By its progress, or else by the pause in its speed."""
        cost = None
        if self._before_resize and not self.loses_work and (line := self._progress_line()):
            (then, done_then), (at, done, rate) = self._before_resize, line
            cost = at - (done - done_then) / rate - then
        elif len(self._since_resize) > 1:
            samples = [(self._resized, speed), *self._since_resize]
            usual = median(later - earlier for (earlier, _), (later, _) in pairwise(self._since_resize))
            silence = 3 * usual if self.silent_when_idle else math.inf
            slow = min(self._speeds.values()) / 2
            resumed = (
                at
                for (last, low), (at, value) in pairwise(samples)
                if value >= slow and (low < slow or at - last > silence)
            )
            cost = next((at - self._resized for at in resumed), None)
        if cost is not None and 0 < cost < _LONGEST_RESTART:
            self.restart_cost = round(cost if self.restart_cost is None else (cost + self.restart_cost) / 2, 1)


def _mean(values: Sequence[float]) -> tuple[float, float]:
    """The trimmed mean, and its standard error."""
    count = len(values)
    cut, ordered = int(count * _TRIMMED), sorted(values)
    mean = fmean(ordered[cut : count - cut])
    offsets = [min(max(value, ordered[cut]), ordered[-cut - 1]) - mean for value in values]
    if not (squares := sum(offset * offset for offset in offsets)):
        return mean, 0
    # Rates over windows that overlap, and a speed that is still rising, say less than independent samples.
    alike = min(max(sum(a * b for a, b in pairwise(offsets)) / squares, 0), 0.9)
    error = math.sqrt(squares / (count - 1) * count * (1 + alike) / (1 - alike)) / (count - 2 * cut)
    return mean, error


def _rounded(speed: float) -> float:
    return float(f"{speed:.4g}")
