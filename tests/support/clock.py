"""A clock that moves only when a test says so."""

import time


class StoppedClock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
