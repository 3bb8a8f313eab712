"""Kills of a gateway that serves the box's queue, and of the runner behind it, under an assistant's calls."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import requests

from homing_pigeon.transports.interface import TransportError
from tests.soak.kills.jobs import Bursts
from tests.soak.kills.scenario import Scenario, both_sides
from tests.support.gateways import SignIn, listening

_QUEUE = "gateway.queue:QueueServer"


class BehindGateway(Scenario):
    """The runner is the victim. Each MCP call must return, with its job's result or with word of the interruption."""

    STEPS = Bursts.STEPS + both_sides("transports.queue.transport:QueueTransport._take")

    def __init__(self, gateway, *args):
        super().__init__(*args)
        self.gateway, self.token = gateway, gateway.token()
        self.calls, self.threads = {}, ThreadPoolExecutor(4)
        self.start_the_other()

    def start_the_other(self):
        self.start_gateway()
        self.wait(lambda: listening(self.gateway.port), lambda: self.gateway.log)

    def start_gateway(self, trap=None):
        gateway = self.gateway
        words = ["gateway", "run", "--queue", "--config", gateway.config_file, "--state-dir", gateway.state]
        return self.launcher.start([*words, "--port", gateway.port], gateway.log_file, gateway.env, trap)

    def work(self):
        for _ in range(self.chance.randint(1, 3)):
            name = f"call-{len(self.calls)}"
            script = f"echo {name} >> {self.traffic.runs_file}; sleep 0.02; echo done-$((6 * 7))"
            self.calls[name] = self.threads.submit(self.gateway.run, self.token, script)
        self.settle_calls()

    def settle_calls(self):
        self.wait(lambda: all(call.done() for call in self.calls.values()), lambda: "a call does not return")

    def recover(self):
        super().recover()
        self.settle_calls()

    def check_at_end(self):
        super().check_at_end()
        for name, call in self.calls.items():
            self.counts[self.outcome(name, call)] += 1
        assert self.counts["calls with a result"] and "Traceback" not in self.gateway.log, self.gateway.log[-3000:]

    def outcome(self, name, call):
        result = json.loads(call.result())["structuredContent"]
        if result.get("interrupted"):
            return "calls interrupted"
        assert result["stdout"] == "done-42\n" and self.traffic.runs[name] == 1, result
        return "calls with a result"


class GatewayItself(BehindGateway):
    """The gateway is the victim. A call may lose its connection, but no job that the queue took, and no sign-in."""

    FIRST_STEPS = ((f"{_QUEUE}._announce", "before", 3),)
    STEPS = both_sides(f"{_QUEUE}._has_room", f"{_QUEUE}._announce", f"{_QUEUE}._batch", calls=5) + both_sides(
        *(f"gateway.grants:GrantStore.{name}" for name in ("add_sign_in", "exchange", "_add_access_token")), calls=2
    )

    def __init__(self, *args):
        super().__init__(*args)
        self.not_taken, self.tokens = [], [self.token]
        self.traffic.repeat = self.not_taken.append  # `settle` posts it, since that can wait for a gateway

    def start_the_other(self):
        self.start_runner()

    def start_victim(self, trap=None):
        return self.start_gateway(trap)

    def settle(self):
        def post_all():
            with suppress(TransportError):
                while self.not_taken:
                    _, subject, body = self.traffic.sent[self.not_taken[0]]
                    self.traffic.channel("queues").post(subject, body)
                    del self.not_taken[0]
            return not self.not_taken

        self.wait(post_all, lambda: f"the queue takes no job\n{self.gateway.log[-3000:]}")
        super().settle()

    def recover(self):
        super().recover()
        if len(self.tokens) == 1:  # so that there is a sign-in to lose
            self.sign_in()

    def work(self):
        signing_in = self.threads.submit(self.sign_in)
        self.traffic.job()
        super().work()
        self.settle()
        self.wait(signing_in.done, lambda: "a sign-in hangs")
        signing_in.result()

    def sign_in(self):
        with suppress(requests.RequestException):
            attempt = SignIn(self.gateway)
            self.tokens.append((tokens := attempt.finish())["access_token"])
            self.tokens.append(attempt.refresh(tokens["refresh_token"]).json()["access_token"])

    def outcome(self, name, call):
        if isinstance(call.exception(), requests.RequestException):
            return "calls cut off"
        return super().outcome(name, call)

    def check_at_end(self):
        super().check_at_end()
        assert len(self.tokens) > 1 and all(self.gateway.mcp(token).ok for token in self.tokens)
        self.counts["tokens"] = len(self.tokens)
