"""Access lists that admit this user and the system, and nobody else."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import pywintypes
import win32api
import win32security

from homing_pigeon.system.windows.errors import as_os_error


@cache
def our_user() -> str:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    return win32security.ConvertSidToStringSid(win32security.GetTokenInformation(token, win32security.TokenUser)[0])


def owner_only() -> Any:
    """The security attributes of a new pipe that only this user can open."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.bInheritHandle = False
    attributes.SECURITY_DESCRIPTOR = _descriptor(f"O:{our_user()}D:P(A;;GA;;;{our_user()})")
    return attributes


def is_ours(handle: Any) -> bool:
    found = win32security.GetKernelObjectSecurity(handle, win32security.OWNER_SECURITY_INFORMATION)
    return win32security.ConvertSidToStringSid(found.GetSecurityDescriptorOwner()) == our_user()


def restrict_to_owner(path: Path) -> None:
    """Replace a file's or folder's access list. What is made in a folder from now on inherits it."""
    inherited = "OICI" if path.is_dir() else ""
    descriptor = _descriptor(f"D:P(A;{inherited};FA;;;{our_user()})(A;{inherited};FA;;;SY)")
    with as_os_error(path):
        win32security.SetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION, descriptor)


def _descriptor(text: str) -> Any:
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, win32security.SDDL_REVISION_1)
