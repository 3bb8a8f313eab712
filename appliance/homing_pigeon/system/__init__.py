"""What differs between Linux, macOS, the BSDs and Windows. The rest of the code asks this package, and not the system.

`fs` holds the file calls of `os` that work relative to an open folder and follow no link. Everywhere but on Windows it
is `os` itself, so it costs nothing. A status from `fs` has Unix's members, such as `st_blocks`, on Windows too.
"""

import sys

if sys.platform == "win32":
    from homing_pigeon.system.windows import files as fs
else:
    import os as fs

LINUX = sys.platform == "linux"
MACOS = sys.platform == "darwin"
WINDOWS = sys.platform == "win32"
SYSTEM_NAME = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}.get(sys.platform, "this system")

__all__ = ["LINUX", "MACOS", "SYSTEM_NAME", "WINDOWS", "fs"]
