"""What the library adds to each step: the same training with and without it, in turns, on two processes.

Each step sleeps for 100 ms in place of a GPU's work, and nothing is saved. Give names of cases to run only those.
"""

import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.jobs import Job, annotate

ROUNDS, STEPS, STEP_S = 9, 30, 0.1
# The script with the library, the one without, and the options of both.
CASES = {
    "own": ("own_loop.py", Path(__file__).with_name("plain_ddp.py"), {"samples": 16 * STEPS, "epochs": 1}),
    "trainer": (
        "trainer.py",
        "trainer.py",
        {"model": "llama", "arguments": {"num_train_epochs": 1, "save_steps": 1000}},
    ),
    "lightning": ("lightning_fit.py", "lightning_fit.py", {"arguments": {"max_epochs": 1}}),
}


def seconds_per_step(script: str | Path, library: bool, options: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(
            Path(folder), script, library, **{"pace": STEP_S, "samples": 12 * STEPS, "save_steps": 1000} | options
        )
        annotate(job.folder / "annotations")
        times = [line["time"] for line in job.finish(2).trace() if line["rank"] == 0]
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def main() -> None:
    for name in sys.argv[1:] or CASES:
        script, plain, options = CASES[name]
        rounds = [
            (seconds_per_step(plain, False, options), seconds_per_step(script, True, options)) for _ in range(ROUNDS)
        ]
        costs = sorted(ours / theirs - 1 for theirs, ours in rounds)
        without = statistics.median(theirs for theirs, _ in rounds)
        print(
            f"{name}: {statistics.median(costs):+.2%} of {without * 1000:.0f} ms ({costs[0]:+.2%} to {costs[-1]:+.2%})"
        )


if __name__ == "__main__":
    main()
