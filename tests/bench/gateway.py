"""What the gateway adds to a tool call, against the same call over stdio: python -m tests.bench.gateway

The client is the same few lines for both, so that the figures hold no SDK client's time.
"""

import http.client
import itertools
import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median

from homing_pigeon.config.secrets import new_secret
from tests.support.gateways import HELLO, Gateway, box_with_key
from tests.support.runners import PIGEON, SANDBOX, Runner

ROUNDS = 61
REST_SEC = 0.1
_numbers = itertools.count(1)


def request(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": next(_numbers), "method": method, "params": params})


@contextmanager
def over_stdio(config_file):
    command = [*PIGEON, "mcp", "--config", config_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as server:

        def ask(message):
            print(message, file=server.stdin)
            return server.stdout.readline()

        ask(request("initialize", HELLO))
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=server.stdin)
        yield ask


@contextmanager
def over_http(gateway):
    token = gateway.token()
    headers = gateway.open_session(token) | {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    headers |= {"Accept": "application/json, text/event-stream"}
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:

        def ask(message):
            connection.request("POST", "/mcp", message.encode(), headers)
            return re.findall(r"^data: (.+)", connection.getresponse().read().decode(), re.M)[-1]

        yield ask


def call_ms(ask):
    time.sleep(REST_SEC)
    message = request("tools/call", {"name": "run_script", "arguments": {"script": "echo $((1000 + 42))"}})
    began = time.perf_counter()
    answer = ask(message)
    elapsed = time.perf_counter() - began
    assert json.loads(answer)["result"]["structuredContent"]["stdout"] == "1042\n", answer
    return elapsed * 1000


def gateway_figures():
    """The routes take turns, so that a machine whose speed drifts slows all alike."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, config = stack.enter_context(box_with_key(folder / "box", security=SANDBOX))
        beside = stack.enter_context(Gateway(folder / "beside", config))
        own = {"additional_secrets": {"web": new_secret()}, "transport_queues": {"token": new_secret()}}
        public = stack.enter_context(Gateway(folder / "public", own, "--queue"))
        own["transport_queues"]["url"] = f"{public.url}/queue"
        stack.callback(Runner(folder / "far", transports=["queues"], security=SANDBOX, **own).start().stop)
        routes = over_stdio(beside.config_file), over_http(beside), over_http(public)
        asks = [stack.enter_context(route) for route in routes]
        stdio, gateway, queue = zip(*([call_ms(ask) for ask in asks] for _ in range(ROUNDS)), strict=True)
    return {
        "Tool call over stdio, ms": median(stdio),
        "Tool call through the gateway, ms": median(gateway),
        "Added by the gateway, ms": median(after - before for before, after in zip(stdio, gateway, strict=True)),
        "Tool call through the gateway and its queue, ms": median(queue),
    }


if __name__ == "__main__":
    for figure, value in gateway_figures().items():
        print(f"{figure}: {value:.1f}")
