"""The library's own checkpoints, and the record of a run that is stored with each."""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from autoscale_train.batches import Layout
from autoscale_train.data import Fingerprint
from autoscale_train.protocol import CannotTrain
from autoscale_train.ranks import Ranks

RECORD = "run.json"
# How long a file that one pod wrote may take to show in another.
SHARING_S = 10
MOUNTS = Path("/proc/self/mountinfo")


@dataclass
class Record:
    """What a later start needs, beside the framework's own state, to carry a run on."""

    # What a resume must have unchanged, by the names that its owner knows.
    settings: dict[str, Any] = field(default_factory=dict)
    data: Fingerprint | None = None
    seed: int | None = None
    # Why it trains only with this many `processes`, if so.
    fixed: str | None = None
    processes: int = 0

    step: int = 0
    epoch: int = 0
    steps_in_epoch: int = 0
    finished: bool = False

    # The rest is for Trainers. The origin is the checkpoint that the script named, if the run began from one.
    origin: str | None = None
    layout: Layout | None = None
    # The batch size and accumulation as the script set them.
    script_batch: list[int] = field(default_factory=list)
    # A key of `loss.COUNTS`, or `loss.WHOLE`.
    reduction: str | None = None
    # What transformers did at the first size: whether it counted labels over all ranks, and its factor for the loss.
    across_devices: bool = True
    loss_scale: float = 1.0
    # Whether Lightning put a DistributedSampler in at the first size.
    distributed_sampler: bool | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Record":
        record = cls(**{known.name: stored[known.name] for known in fields(cls) if known.name in stored})
        record.layout = Layout(**stored["layout"]) if stored.get("layout") else None
        record.data = Fingerprint(**stored["data"]) if stored.get("data") else None
        return record


@dataclass(frozen=True)
class Checkpoint:
    """A complete checkpoint. One that was made without the library has no record."""

    path: Path
    step: int
    record: Record | None


class Folder:
    """The folder `autoscale` in a job's folder. A checkpoint in it is complete once its record is there."""

    def __init__(self, job_folder: Path) -> None:
        self.path = job_folder / "autoscale"

    def checkpoints(self) -> list[Checkpoint]:
        """The complete ones, oldest first."""
        records = {path.parent: read_record(path) for path in self.path.glob(f"step-*/{RECORD}")}
        found = [Checkpoint(path, record.step, record) for path, record in records.items() if record]
        return sorted(found, key=lambda checkpoint: checkpoint.step)

    def save(self, ranks: Ranks, record: Record, write: Callable[[Path], None], keep: int) -> None:
        """Has every rank `write` into a new checkpoint, and removes older ones only when that is complete."""
        target = self.path / f"step-{record.step}"
        if ranks.rank == 0:
            _remove(target)
        ranks.barrier()
        target.mkdir(parents=True, exist_ok=True)
        write(target)
        ranks.barrier()
        if ranks.rank == 0:
            for path in filter(Path.is_file, target.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            write_record(target / RECORD, record)
            self.keep_only([saved.path for saved in self.checkpoints() if saved.step <= record.step][-keep:])
        ranks.barrier()

    def keep_only(self, kept: list[Path]) -> None:
        for path in self.path.glob("step-*"):
            if re.fullmatch(r"step-\d+", path.name) and path not in kept:
                _remove(path)

    def why_not_shared(self, ranks: Ranks) -> str | None:
        """Why another worker would not find this one's checkpoints, if it would not."""
        token = self.path / ranks.gather(f"shared-{uuid.uuid4().hex}")[0]
        if ranks.rank == 0:
            self.path.mkdir(parents=True, exist_ok=True)
            token.touch()
        ranks.barrier()
        deadline = time.monotonic() + SHARING_S
        while not (seen := token in self.path.glob("shared-*")) and time.monotonic() < deadline:
            time.sleep(0.2)
        shared = all(ranks.gather(seen))
        if ranks.rank == 0:
            token.unlink()
        if not shared:
            return f"not every worker can see the folder {self.path.parent}"
        if any(ranks.gather(ends_with_the_pod(self.path))):
            return f"the folder {self.path.parent} is in the container or an emptyDir, where a new pod cannot see it"
        return None


def read_record(path: Path) -> Record | None:
    try:
        return Record.from_dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        raise CannotTrain(f"{path} is damaged ({error}). Remove it to do without what it describes.") from error


def write_record(path: Path, record: Record) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        json.dump(asdict(record), file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _remove(checkpoint: Path) -> None:
    if checkpoint.exists():
        (checkpoint / RECORD).unlink(missing_ok=True)
        shutil.rmtree(checkpoint)


def ends_with_the_pod(folder: Path) -> bool:
    """A job of one pod has no other worker to ask, so the folder's mount has to tell."""
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return False
    mounts = [line.split() for line in MOUNTS.read_text().splitlines()]
    above = [mount for mount in mounts if folder.resolve().is_relative_to(mount[4])]
    mount = max(reversed(above), key=lambda mount: len(mount[4]))
    return mount[mount.index("-") + 1] in ("overlay", "tmpfs") or "kubernetes.io~empty-dir" in mount[3]
