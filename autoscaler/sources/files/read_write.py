"""Reading a user's file as UTF-8, gzipped or not, and writing one so that a failure leaves the old one whole."""

import gzip
import io
import json
import mmap
import os
import secrets
import stat
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from autoscaler.model.errors import InputError

StrPath = str | os.PathLike[str]
Data = bytes | bytearray | mmap.mmap

MIB = 2**20
MAX_SNAPSHOT_BYTES = 4096 * MIB
MAX_TEXT_BYTES = 256 * MIB
MAX_GZIP_RATIO = 500
"""Dumps shrink 10 to 100 times. Deflate's own limit is 1,032."""
LARGE = 32 * MIB
"""A file over this size is mapped into memory, and spared the slowest checks."""

_GZIP = b"\x1f\x8b"


def name_of(path: StrPath) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def line_at(data: Data, offset: int) -> int:
    return 1 + sum(data[start : min(start + MIB, offset)].count(b"\n") for start in range(0, offset, MIB))


def read_text(path: StrPath, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a file, or of standard input for `-`, with every line ending as a line feed."""
    data = read_utf8(path, limit)
    return _decode(data, "utf-8", name_of(path)).replace("\r\n", "\n").replace("\r", "\n")


def read_utf8(path: StrPath, limit: int) -> Data:
    """The content of a file, unzipped and as UTF-8. What is UTF-8 already is left for its parser to check."""
    name = name_of(path)
    try:
        data = _read(path, limit)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}") from None
    if data[:2] == _GZIP and len(data) <= limit:
        data = _gunzip(data, name, limit)
    if len(data) > limit:
        raise InputError(f"{name}: is larger than the limit of {limit // MIB:,} MiB")
    if (encoding := _encoding(data, name)) == "utf-8":
        return data
    # Files that were joined end to end bring a byte order mark each.
    return _decode(data, encoding, name).replace("\n\ufeff", "\n").encode()


def _read(path: StrPath, limit: int) -> Data:
    if os.fspath(path) == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError(f"{name_of(path)}: nothing is piped in")
        return _read_stream(sys.stdin.buffer, name_of(path), limit)
    with open(path, "rb") as file:  # noqa: PTH123
        if os.fstat(file.fileno()).st_size > LARGE:
            with suppress(OSError):  # Mapping is ten times as fast as reading, but not every file system can do it.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return _read_stream(file, name_of(path), limit)


def _read_stream(stream: BinaryIO | gzip.GzipFile, name: str, limit: int) -> Data:
    """All of it, or a little more than the limit."""
    data = bytearray(stream.read(MIB))
    if data[:2] != _GZIP:
        _encoding(data, name)  # Refuses an endless binary stream at once.
    while len(data) <= limit and (chunk := stream.read(MIB)):
        data += chunk
    return data


def _gunzip(data: Data, name: str, limit: int) -> Data:
    most = max(LARGE, len(data) * MAX_GZIP_RATIO)
    try:
        data = _read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), name, min(limit, most))
    except EOFError:
        raise InputError(f"{name}: the gzip data ends early: the file is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name}: the gzip data is damaged ({error})") from None
    if most < len(data) <= limit:
        raise InputError(f"{name}: expands more than {MAX_GZIP_RATIO} times, which is the limit for gzip")
    return data


def _encoding(data: Data, name: str) -> str:
    start = bytes(data[:512])
    encoding = json.detect_encoding(start)
    if "\0" in str(start, encoding, "replace"):
        raise InputError(f"{name}: is not text. If it is an archive, unpack it first")
    return encoding


def _decode(data: Data, encoding: str, name: str) -> str:
    try:
        return str(data, encoding)
    except UnicodeDecodeError as error:
        line = str(error.object[: error.start], encoding, "replace").count("\n") + 1
        cut_off = error.reason in ("truncated data", "unexpected end of data")
        cause = "the file is cut off" if cut_off else "save the file as UTF-8"
        raise InputError(
            f"{name}, line {line}: is not valid {encoding.removesuffix('-sig').upper()}: {cause}"
        ) from None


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
