"""Run one command outside the sandbox, and end every process that it leaves. This program imports none of the runner.

With the second argument `tree`, which needs Linux, it adopts the command's orphans, so that even a daemon stays in its
tree. With `group` it ends the command's process group.

The first argument is a socket to the runner, which first carries the command. After that, a byte asks for SIGTERM, and
the end of input for SIGKILL, so the tree dies with the runner. The command's exit code is written back at the end.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which would double our start
import marshal
import os
import select
import sys
import time

GRACE_SEC = 1
_PR_SET_CHILD_SUBREAPER = 36


class CommandTree:
    def __init__(self, program: str, argv: list[str], env: dict[str, str], adopts: bool) -> None:
        self.adopts = adopts
        self.code: int | None = None
        self.main = os.fork()
        if self.main == 0:
            os.setsid()
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            try:
                os.execve(program, argv, env)
            except OSError as error:
                os.write(2, f"{argv[0]}: {error.strerror}\n".encode(errors="replace"))
            os._exit(127)

    def reap(self) -> bool:
        """Collect the processes that have ended. Returns whether any is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.main:
                    self.code = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> None:
        group = [-self.main, self.main] if self.code is None else [-self.main]  # it may not have made its group yet
        for pid in _descendants() if self.adopts else group:
            try:
                os.kill(pid, number)
            except OSError:
                continue  # gone already, or it has changed its user

    def end(self, grace_sec: float) -> None:
        began = time.monotonic()
        if self.is_alive():
            self.send(signal.SIGTERM if grace_sec else signal.SIGKILL)
        while self.is_alive() and (waited := time.monotonic() - began) < grace_sec + 5:
            if waited >= grace_sec:
                self.send(signal.SIGKILL)
                if not self.adopts and self.code is not None:
                    break  # the rest are the system's to collect, which may take long
            time.sleep(0.002)

    def is_alive(self) -> bool:
        if (has_children := self.reap()) or self.adopts:
            return has_children
        try:
            os.kill(-self.main, 0)
        except OSError:
            return False
        return True


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208 - pathlib is slow to import
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def main(runner: int, adopts: bool) -> None:
    os.set_inheritable(runner, False)
    with os.fdopen(runner, "rb", buffering=0, closefd=False) as orders:
        size = int.from_bytes(orders.read(4))
        order = b""
        while len(order) < size and (piece := orders.read(size - len(order))):
            order += piece
    if adopts:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    program, argv, env = marshal.loads(order)
    tree, grace_sec = CommandTree(program, argv, env, adopts), GRACE_SEC
    poll = select.poll()
    for descriptor in (runner, signals):
        poll.register(descriptor, select.POLLIN)
    while tree.reap() and tree.code is None and grace_sec:
        if runner not in dict(poll.poll()):
            os.read(signals, 4096)
        elif os.read(runner, 1):
            tree.send(signal.SIGTERM)
        else:
            grace_sec = 0
    tree.end(grace_sec)
    os.write(runner, str(-signal.SIGKILL if tree.code is None else tree.code).encode())


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "tree")
