"""Describe a file on Windows with the members that Unix gives."""

import ctypes
import os
import stat
import sys
from typing import NamedTuple

assert sys.platform == "win32"

import msvcrt

_FILE_BASIC_INFO, _FILE_ATTRIBUTE_TAG_INFO = 0, 9
_NAME_SURROGATE = 0x20000000  # the reparse points that lead somewhere else: symbolic links and junctions
_UNIX_EPOCH_TICKS = 116_444_736_000_000_000
_CLUSTER_BYTES = 4096

_information = ctypes.WinDLL("kernel32", use_last_error=True).GetFileInformationByHandleEx
_information.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_uint32)


class FileStatus(NamedTuple):
    """A junction counts as a link, and `st_ctime` is the time of the last change, not of the file's creation."""

    st_mode: int
    st_ino: int
    st_dev: int
    st_nlink: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_file_attributes: int
    st_uid: int = 1  # every file counts as this user's, who is not root; the access lists decide the rest
    st_gid: int = 1

    @property
    def st_blocks(self) -> int:
        return (self.st_size + -self.st_size % _CLUSTER_BYTES) // 512

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9

    @property
    def st_ctime(self) -> float:
        return self.st_ctime_ns / 1e9


def fstat(descriptor: int) -> FileStatus:
    found, handle = os.fstat(descriptor), msvcrt.get_osfhandle(descriptor)
    times, tag = (ctypes.c_int64 * 5)(), (ctypes.c_uint32 * 2)()
    _information(handle, _FILE_BASIC_INFO, times, ctypes.sizeof(times))  # FAT has no change time, and leaves it 0
    attributes = found.st_file_attributes
    is_reparsed = attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT
    if is_reparsed and not _information(handle, _FILE_ATTRIBUTE_TAG_INFO, tag, ctypes.sizeof(tag)):
        raise ctypes.WinError(ctypes.get_last_error())
    if tag[1] & _NAME_SURROGATE:
        mode = stat.S_IFLNK | 0o777
    elif stat.S_ISDIR(found.st_mode):
        mode = stat.S_IFDIR | 0o755
    else:
        mode = stat.S_IFMT(found.st_mode) | (0o444 if attributes & stat.FILE_ATTRIBUTE_READONLY else 0o644)
    changed_ns = (times[3] - _UNIX_EPOCH_TICKS) * 100 if times[3] else found.st_mtime_ns
    size = 0 if stat.S_ISDIR(found.st_mode) else found.st_size
    return FileStatus(mode, found.st_ino, found.st_dev, found.st_nlink, size, found.st_mtime_ns, changed_ns, attributes)
