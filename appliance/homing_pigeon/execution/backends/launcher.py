"""The first program in a sandbox that needs more than bubblewrap can set up. It prepares, then becomes the job.

It runs on the standard library alone. Its arguments are a descriptor that holds its orders, and the job's command.
The job's variables come with the orders, so that none of them, such as LD_PRELOAD, acts before Landlock is on.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which would double the start
import marshal
import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable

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

        def dial() -> None:
            while wanted := runner.recv(2):
                try:
                    with socket.create_connection(("localhost", int.from_bytes(wanted)), 1) as server:
                        socket.send_fds(runner, [b"."], [server.fileno()])
                except OSError:
                    runner.send(b".")

        if dial_for_proxy:
            stay_behind(dial)


def open_service_ports(channel: int, ports: tuple[int, ...]) -> None:
    """Listen on these ports of the sandbox's own loopback, and hand the sockets to the runner."""
    import socket

    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
    if os.path.exists("/proc/net/if_inet6"):  # noqa: PTH110 - pathlib is slow to import
        for port in ports:
            try:
                listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6))
            except OSError:
                break  # IPv6 is turned off
    with socket.socket(fileno=channel) as runner:
        socket.send_fds(runner, [b"."], [listener.fileno() for listener in listeners])
    for listener in listeners:
        listener.close()


def hand_out_sockets(channel: int) -> None:
    """Leave a process that gives the runner a socket of this sandbox's network for each address family it names."""
    import socket

    with socket.socket(fileno=channel) as runner:

        def hand_out() -> None:
            runner.send(b".")
            while family := runner.recv(1):
                try:
                    with socket.socket(family[0]) as inside:
                        socket.send_fds(runner, [b"."], [inside.fileno()])
                except OSError:
                    runner.send(b".")

        stay_behind(hand_out)


def wait_for_job(gate: int, folder: str) -> None:
    """In a sandbox made ahead of time, wait until a job takes it. If the runner dies first, nothing runs."""
    if not os.read(gate, 1):
        os._exit(1)
    os.close(gate)
    os.chdir(folder)  # it may have been replaced meanwhile


def stay_behind(work: "Callable[[], None]") -> None:
    """Do `work` in a process of its own. It is forked twice, so that the job has no child that it did not start."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if os.fork() == 0:
            work()
    finally:
        os._exit(0)


def main(orders_descriptor: int, argv: list[str]) -> None:
    with os.fdopen(orders_descriptor, "rb") as file:
        orders = marshal.load(file)
    try:
        if "landlock" in orders:
            restrict(*orders["landlock"])
        if "service ports" in orders:
            open_service_ports(*orders["service ports"])
        if "proxy" in orders:
            open_proxy_port(*orders["proxy"])
        if "service" in orders:
            hand_out_sockets(orders["service"])
        if "gate" in orders:
            wait_for_job(orders["gate"], orders["env"]["PWD"])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(argv[0], argv, orders["env"])
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
