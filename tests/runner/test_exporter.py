import socket
from urllib.request import urlopen

import psutil
import pytest

from tests.support.metrics import total
from tests.support.runners import SANDBOX, free_port

KNOCK = """
import socket, sys
try:
    with socket.create_connection(("127.0.0.1", int(sys.argv[1])), 20) as exporter:
        exporter.sendall(b"GET /metrics HTTP/1.0\\r\\n\\r\\n")
        print("answered" if exporter.recv(100) else "turned away")
except ConnectionRefusedError:
    print("not there")
except ConnectionError:
    print("turned away")
"""


def scrape(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as answer:
        return answer.read().decode()


def test_it_counts_on_loopback_alone_and_starts_from_zero_after_a_restart(make_runner):
    port = free_port()
    runner = make_runner(metrics={"port": port})
    with socket.create_connection(("127.0.0.1", port)):  # a silent client holds nobody up
        runner.run("true"), runner.run("exit 3"), runner.client.ping()
        text = scrape(port)
    assert [total(text, "pigeon_jobs_total", outcome=outcome) for outcome in ("ok", "failed")] == [1, 1]
    sockets = psutil.Process(runner.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", port)]
    runner.kill()
    runner.start()
    assert total(scrape(port), "pigeon_jobs_total") == 0


@pytest.mark.parametrize("bind", ["0.0.0.0", "::", "", "192.0.2.7"])
def test_another_address_stops_the_start(make_runner, bind):
    runner = make_runner(start=False, metrics={"port": free_port(), "bind": bind}).start(wait=False)
    assert runner.process.wait(60) != 0
    assert "loopback" in runner.log


def test_a_taken_port_stops_the_start_and_names_the_setting(make_runner):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        runner = make_runner(start=False, metrics={"port": squatter.getsockname()[1]}).start(wait=False)
        assert runner.process.wait(60) != 0
    assert "metrics.port" in runner.log
    assert "Traceback" not in runner.log


OPEN = SANDBOX | {"confinement": {"network": "open"}}


@pytest.mark.parametrize(
    ("security", "expected"),
    [
        pytest.param(SANDBOX, "not there", marks=pytest.mark.needs("bwrap")),
        pytest.param(OPEN, "turned away", marks=pytest.mark.needs("bwrap")),
        ({}, "turned away"),
    ],
)
def test_a_job_gets_no_metrics(make_runner, security, expected):
    port = free_port()
    runner = make_runner(metrics={"port": port}, security=security)
    result = runner.run(KNOCK, interpreter=["python3"], args=[str(port)])
    assert result["stdout"].strip() == expected, result
    assert total(scrape(port), "pigeon_jobs_total", outcome="ok") == 1
