"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
import stat
import sys
from pathlib import Path

from autoscaler.model.errors import InputError
from autoscaler.sources.files.encoding import StrPath


def write_atomically(path: StrPath, data: bytes) -> None:
    """Follows links and keeps the file's mode. A pipe or a device is simply written to. Raises InputError."""
    try:
        try:
            mode = Path(path).stat().st_mode
        except FileNotFoundError:
            mode = None
        if mode is None or (stat.S_ISREG(mode) and not _is_descriptor(path)):
            _replace(Path(os.path.realpath(path)), data, mode)
        else:
            with Path(path).open("ab") as file:
                file.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: cannot be written: {error.strerror or error}") from None


def write_stdout(data: bytes) -> None:
    """Writes all of it, or raises OSError. An unbuffered stream may take only a part at a time."""
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _is_descriptor(path: StrPath) -> bool:
    """/dev/stdout may lead to a file that the shell has open, which must not be replaced under it."""
    return os.fspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))


def _replace(target: Path, data: bytes, mode: int | None) -> None:
    draft = target.with_name(f".autoscale-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if mode is not None:
                draft.chmod(stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
