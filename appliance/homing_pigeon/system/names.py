"""Which names a file can have here, and which spellings a disk may take to be the same name."""

import re
import sys
import unicodedata

_RESERVED_CHARACTER = re.compile(r'[\\/:*?"<>|\x00-\x1f]')
_DEVICE = re.compile(r"(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\..*)?", re.IGNORECASE | re.DOTALL)


def windows_name_fault(name: str) -> str | None:
    """Why Windows would take one part of a path for something other than a plain file of exactly that name."""
    if found := _RESERVED_CHARACTER.search(name):
        fix = "separate folders with /" if found[0] == "\\" else "use a relative path without it"
        return f"a name on Windows cannot hold the character {found[0] if found[0] >= ' ' else repr(found[0])}; {fix}"
    if name.endswith((".", " ")):
        return "a name on Windows cannot end in a dot or a space; use another"
    if _DEVICE.fullmatch(name):
        return "Windows keeps that name for a device; use another"
    return None


def path_fault(path: str) -> str | None:
    """Why this system cannot have a file at this relative path, whose parts are separated by `/`."""
    names = path.split("/") if sys.platform == "win32" and path else ()
    return next(filter(None, map(windows_name_fault, names)), None)


def plain_path(path: str) -> str:
    """A path as people and programs write it, without the prefix that Windows gives a literal one."""
    return path.replace("\\\\?\\UNC", "\\", 1).removeprefix("\\\\?\\") if sys.platform == "win32" else path


def folded(path: str) -> str:
    """One spelling for names that a disk may take to be the same, whatever their case and accents' form."""
    return unicodedata.normalize("NFD", path).casefold()
