"""What the targets share: ways to read the fuzzer's bytes, and a folder to work in."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

SECRET = "-".join(["for", "fuzzing", "only"])


@cache
def scratch(name):
    """A folder that lasts as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def fields(data, count):
    """The input as `count` fields, which NUL bytes part. Missing ones are empty."""
    return [*data.split(b"\0", count - 1), *[b""] * count][:count]


def texts(data, count):
    return [field.decode(errors="replace") for field in fields(data, count)]


def in_pieces(data, sizes):
    """`data`, cut where the bytes of `sizes` say."""
    for size in sizes:
        piece, data = data[: size % 32], data[size % 32 :]
        yield piece
    yield data
