"""Code that every system runs must reach Unix's calls through `homing_pigeon.system`. Linux alone would not notice."""

import re
from pathlib import Path

import homing_pigeon

PACKAGE = Path(homing_pigeon.__file__).parent
UNIX_ONLY = re.compile(
    r"^(?:import|from) (?:fcntl|resource|pwd|grp|termios|inotify_simple)\b"
    r"|\bos\.(?:O_NOFOLLOW|O_DIRECTORY|O_NONBLOCK|O_PATH|pread|pidfd_open|memfd_create)\b"
    r"|\bos\.(?!chown)\w+\([^\n]*dir_fd=|\bselect\.poll\(",
    re.MULTILINE,
)
# These run only with the sandbox, or are what the others should use.
EXEMPT = ("system/", "execution/backends/", "execution/network/", "workspaces/changes/layer.py")


def test_no_shared_module_calls_unix_directly():
    assert UNIX_ONLY.search((PACKAGE / "system/local_socket.py").read_text("utf-8"))
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    found = {name: UNIX_ONLY.findall(text) for name, text in sources.items() if not name.startswith(EXEMPT)}
    assert {name: calls for name, calls in found.items() if calls} == {}
