"""The first program in a sandbox that needs more than bubblewrap can set up. It prepares, then becomes the job.

It runs on the standard library alone. Its arguments are a descriptor that holds its orders, and the job's command.
The job's variables come with the orders, so that none of them, such as LD_PRELOAD, acts before Landlock is on.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which would double the start
import marshal
import os
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Landlock's calls, the same on every machine
WRITE_FILE, REFER, RESOLVE_UNIX = 1 << 1, 1 << 13, 1 << 16
_PATH_BENEATH = 1


def restrict(rights: int, allowed: list[str]) -> None:
    """Use Landlock to take `rights` away everywhere but below the `allowed` paths."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: int | bytes) -> int:
        result: int = libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
        return result

    ruleset = call(CREATE_RULESET, rights.to_bytes(8, sys.byteorder), 8, 0)
    for path in allowed:
        granted = rights if os.path.isdir(path) else rights & ~REFER  # noqa: PTH112 - pathlib is slow to import
        rule = granted.to_bytes(8, sys.byteorder) + os.open(path, os.O_PATH).to_bytes(4, sys.byteorder)
        call(ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    call(RESTRICT_SELF, ruleset, 0)


def open_proxy_port(channel: int, port: int, dial_for_proxy: bool) -> None:
    """Listen on the sandbox's own loopback, and hand that socket to the runner's proxy.

    With `dial_for_proxy`, a process stays behind to connect the proxy to the job's own servers.
    """
    import socket

    with socket.socket(fileno=channel) as runner:
        with socket.create_server(("127.0.0.1", port)) as listener:
            socket.send_fds(runner, [b"."], [listener.fileno()])
        if not dial_for_proxy:
            return
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            if os.fork() == 0:  # forked twice, so that the job has no child that it did not start
                while wanted := runner.recv(2):
                    try:
                        with socket.create_connection(("localhost", int.from_bytes(wanted)), 1) as server:
                            socket.send_fds(runner, [b"."], [server.fileno()])
                    except OSError:
                        runner.send(b".")
        finally:
            os._exit(0)


def main(orders_descriptor: int, argv: list[str]) -> None:
    with os.fdopen(orders_descriptor, "rb") as file:
        orders = marshal.load(file)
    try:
        if "landlock" in orders:
            restrict(*orders["landlock"])
        if "proxy" in orders:
            open_proxy_port(*orders["proxy"])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(argv[0], argv, orders["env"])
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
