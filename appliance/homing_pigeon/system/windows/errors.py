"""Turn pywin32's errors into the OSError that the rest of the code expects."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

assert sys.platform == "win32"

import pywintypes


@contextmanager
def as_os_error(path: object = None) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None
