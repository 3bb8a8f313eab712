"""Start one command on Windows. This program imports none of the runner.

The runner puts it in a Job Object and only then sends the command, so nothing runs outside that. It has a hidden
console, which it sets to UTF-8, since PowerShell and cmd write their output in the console's code page.
"""

import sys

assert sys.platform == "win32"

import ctypes  # noqa: E402
import marshal  # noqa: E402
import subprocess  # noqa: E402

_UTF8 = 65001
_NOT_FOUND = 127


def main(order: bytes) -> int:
    if not order:
        return 1  # the runner has died
    program, argv, env, cwd = marshal.loads(order)
    if not argv:
        return 0
    ctypes.windll.kernel32.SetConsoleCP(_UTF8)
    ctypes.windll.kernel32.SetConsoleOutputCP(_UTF8)
    cause = "there is no such program on PATH"
    try:
        if program:
            return subprocess.call(argv, executable=program, env=env, cwd=cwd, stdin=subprocess.DEVNULL)
    except OSError as error:
        cause = str(error.strerror)
    sys.stderr.buffer.write(f"{argv[0]}: {cause}\n".encode(errors="replace"))
    return _NOT_FOUND


if __name__ == "__main__":
    sys.exit(ctypes.c_int32(main(sys.stdin.buffer.read())).value)
