"""`autoscale-train rehearse`: trains a script on this machine, with and without resizes, and compares the two."""

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscale_train import launcher
from autoscale_train.hooks import AS_IS, REHEARSAL, REHEARSAL_FOLDER
from autoscale_train.protocol import NOTE_PREFIX, STATUS_PREFIX

AGREE, DIFFER, CANNOT_TELL = 0, 1, 2
# What torchrun gives a worker between SIGTERM and SIGKILL.
GRACE_S = 30
# Loading a model or a dataset may be slow, but a start that takes no step for this long hangs.
STALL_S = 15 * 60
# How far gradients and updates may be apart, as a part of their length. Other samples put them 0.1 to 1 apart.
TOLERANCE, LOW_PRECISION_TOLERANCE = 1e-3, 5e-2

Line = dict[str, Any]


class Verdict(Exception):
    """The end of a rehearsal: its exit code, and what to tell the user."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Start:
    """What one start of the workers did: the observer's line for each step, and worker 0's output."""

    size: int
    steps: list[Line]
    failure: str | None
    output: str

    def status(self) -> Line:
        lines = [line.partition(STATUS_PREFIX + "{")[2] for line in self.output.splitlines()]
        return next((json.loads("{" + line) for line in lines if '"sizes"' in line), {})

    def notes(self) -> list[str]:
        return [line.partition(NOTE_PREFIX)[2] for line in self.output.splitlines() if NOTE_PREFIX in line]


class Stage:
    """A scratch folder in which one run starts and stops. It has links to all that is in the current folder."""

    def __init__(self, folder: Path, command: list[str], environment: dict[str, str], gpus: list[str]) -> None:
        self._folder, self._gpus, self._starts = folder, gpus, 0
        self._cwd, checkpoints = folder / "cwd", folder / "checkpoints"
        self._cwd.mkdir(parents=True)
        checkpoints.mkdir()
        for entry in Path.cwd().iterdir():
            (self._cwd / entry.name).symlink_to(entry)
        # A path that leads out of the current folder would lead nowhere from the scratch one.
        command = [str(Path.cwd() / word) if word.startswith("../") else word for word in command]
        self._command = [word.replace("{folder}", str(checkpoints)) for word in command]
        self._environment = environment | {"CHECKPOINT_DIR": str(checkpoints), REHEARSAL_FOLDER: str(checkpoints)}

    def start(self, size: int, steps: int, last: bool) -> Start:
        """Runs workers, each as a pod of one process, for this many steps or to the script's end."""
        self._starts += 1
        log = self._folder / f"start-{self._starts}.jsonl"
        log.touch()
        outputs = [self._folder / f"start-{self._starts}-worker-{rank}.log" for rank in range(size)]
        orders = {"log": str(log), "steps": steps, "last": last, "seed": self._starts}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        shared = self._environment | {
            REHEARSAL: json.dumps(orders | {"shared_gpus": 0 < len(self._gpus) < size}),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(size),
            "LOCAL_RANK": "0",
            "LOCAL_WORLD_SIZE": "1",
            "TORCHELASTIC_RUN_ID": "rehearsal",
        }
        workers: list[subprocess.Popen[bytes]] = []
        try:
            for rank, output in enumerate(outputs):
                device = {"CUDA_VISIBLE_DEVICES": self._gpus[rank % len(self._gpus)]} if self._gpus else {}
                own = shared | device | {"RANK": str(rank), "GROUP_RANK": str(rank)}
                with output.open("wb") as file:
                    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                    workers.append(
                        subprocess.Popen(self._command, cwd=self._cwd, env=own, start_new_session=True, **streams)
                    )
            _wait(workers, log, steps)
            codes = [worker.poll() for worker in workers]
        finally:
            for worker in workers:
                with suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()

        lines = [json.loads(line) for line in log.read_text().splitlines()]
        failure = None
        if len(lines) < steps and codes != [0] * size:
            rank = next((rank for rank, code in enumerate(codes) if code), 0)
            ending = "\n".join(outputs[rank].read_text(errors="replace").splitlines()[-6:])
            failure = f"worker {rank} {f'exited {codes[rank]}' if codes[rank] else 'hung'}. Its output ends:\n{ending}"
        elif len(lines) >= steps and not last and 0 in codes:
            failure = "a worker exited 0 on SIGTERM, which Kubernetes takes for the end of training."
        return Start(size, lines, failure, outputs[0].read_text(errors="replace"))


def _wait(workers: list[subprocess.Popen[bytes]], log: Path, steps: int) -> None:
    deadline, stopping, done = time.monotonic() + STALL_S, False, 0
    with log.open("rb") as lines:
        while None in (codes := [worker.poll() for worker in workers]) and time.monotonic() < deadline:
            done += (new := lines.read().count(b"\n"))
            if not stopping and (new or any(codes)):
                stopping = done >= steps or any(codes)
                deadline = time.monotonic() + (GRACE_S if stopping else STALL_S)
            time.sleep(0.1)


def rehearse(command: list[str], sizes: list[int] | None, steps: int, global_batch: int | None, as_is: bool) -> int:
    import torch  # Not above, since `autoscale-train run` has no use for it.

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else [str(gpu) for gpu in range(64)])[: torch.cuda.device_count()]
    environment = {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled"} | launcher.environment(global_batch)
    environment |= ({} if gpus else {"ACCELERATE_USE_CPU": "true"}) | ({AS_IS: "1"} if as_is else {})
    scratch = Path(tempfile.mkdtemp(prefix="rehearsal-"))
    stages = [Stage(scratch / name, command, environment, gpus) for name in ("unresized", "resized")]
    try:
        print(_compare(stages[0], stages[1], sizes, steps))
    except Verdict as verdict:
        print(f"{'The runs differ' if verdict.code == DIFFER else 'Cannot tell'}: {verdict}")
        print(f"The workers' output is in {scratch}")
        return verdict.code
    shutil.rmtree(scratch)
    return AGREE


def _compare(unresized: Stage, resized: Stage, sizes: list[int] | None, steps: int) -> str:
    first, limit = sizes[0] if sizes else 2, steps * (len(sizes) if sizes else 4)
    print(f"Unresized: up to {limit} steps at size {first}", flush=True)
    plain = unresized.start(first, limit, last=True)
    if plain.failure or not plain.steps:
        raise Verdict(CANNOT_TELL, f"with no resize, {plain.failure or 'the script took no step of torch.optim.'}")
    for note in plain.notes():
        print(f"  {note}")
    allowed = plain.status().get("sizes")
    if allowed == [first]:
        raise Verdict(DIFFER, f"the script allows no other size than {first}.")
    if sizes is None:
        others = [size for size in (4, 1, 3) if size in (allowed or [size])] or [min(set(allowed or []) - {first})]
        sizes = [first, *others, first][:4]
    ended = len(plain.steps) < limit
    if not (steps := min(steps, len(plain.steps) // len(sizes))):
        raise Verdict(CANNOT_TELL, f"the script has only {len(plain.steps)} steps, for {len(sizes)} sizes.")

    trained: list[Line] = []
    redone, worst = 0, 0.0
    for number, size in enumerate(sizes, 1):
        last = number == len(sizes)
        print(f"Resized: size {size}, after step {len(trained)}", flush=True)
        start = resized.start(size, len(plain.steps) + 1 if last and ended else steps, last)
        if start.failure or not start.steps:
            raise Verdict(DIFFER, f"at size {size}, {start.failure or 'it took no step.'}")
        kept = _resumed_after(trained, start, plain)
        redone = max(redone, len(trained) - kept)
        trained[kept:] = start.steps
        worst = max(worst, _check(plain.steps, trained, kept, size))
    if ended and len(trained) != len(plain.steps):
        raise Verdict(DIFFER, f"unresized, it ends after {len(plain.steps)} steps. Resized, it reached {len(trained)}.")

    summary = (
        f"The runs agree over {min(len(trained), len(plain.steps))} steps at sizes {', '.join(map(str, sizes))}: the "
        f"same learning rates, and gradients and weights within {worst:.0e} of each other, with dropout off."
    )
    lost = f"A resize did up to {redone} steps again." if redone else "No step was lost."
    use = "Start it with autoscale-train run." if allowed else "It uses no library: you can set autoscale/resize."
    return f"{summary}\n{lost} {use}"


def _resumed_after(trained: list[Line], start: Start, plain: Start) -> int:
    """How many steps a start kept, told by the weights that it began with."""
    weights = start.steps[0]["before"]
    if not trained:
        if weights != plain.steps[0]["before"]:
            raise Verdict(
                CANNOT_TELL,
                "the second run began with other weights than the first. If it found the first one's checkpoints, "
                "have the script save in {folder} or $CHECKPOINT_DIR.",
            )
        return 0
    kept = max((number for number, step in enumerate(trained, 1) if step["after"] == weights), default=0)
    if not kept:
        raise Verdict(
            DIFFER,
            f"at size {start.size} it did not resume from any of its {len(trained)} steps. If it saves less often than "
            "that, have it save sooner, or raise --steps.",
        )
    return kept


def _check(plain: list[Line], trained: list[Line], first: int, size: int) -> float:
    """The largest difference in the steps from `first` on, unless one is more than rounding explains."""
    tolerance = LOW_PRECISION_TOLERANCE if plain[0]["low_precision"] else TOLERANCE
    worst = 0.0
    for number, (expected, found) in list(enumerate(zip(plain, trained, strict=False), 1))[first:]:
        where = f"in step {number}, at size {size},"
        if len(found["after"]) != len(expected["after"]):
            raise Verdict(CANNOT_TELL, f"{where} the optimizer has other parameters, as when its state is sharded.")
        if math.dist(expected["rates"], found["rates"]) > 1e-9 * math.hypot(*expected["rates"]):
            raise Verdict(DIFFER, f"{where} the learning rate is {found['rates'][0]:g}, not {expected['rates'][0]:g}.")
        gradient = _apart(expected["gradient"], found["gradient"], math.hypot(*expected["gradient"]))
        weights = _apart(expected["after"], found["after"], math.dist(expected["after"], plain[0]["before"]))
        if not gradient <= tolerance:
            found_here = f"{where} the gradient is off by {gradient:.1%}"
            if all(step["drew"] for step in plain[1:]):
                raise Verdict(CANNOT_TELL, f"{found_here}, but each step draws random numbers, which may explain it.")
            raise Verdict(DIFFER, f"{found_here}. The step has other samples, or weighs them differently.")
        # Adam turns the rounding in a gradient that is nearly 0 into a whole update.
        if not weights <= max(tolerance * 5, 0.02):
            raise Verdict(DIFFER, f"{where} the update is off by {weights:.1%}. Is the optimizer's state restored?")
        worst = max(worst, gradient, weights)
    return worst


def _apart(expected: list[float], found: list[float], length: float) -> float:
    return math.dist(expected, found) / max(length, 1e-30)
