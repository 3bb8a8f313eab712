"""Kills of the runner while it carries out the owner's commands, and kills of those commands themselves."""

import json
import signal
import time

from homing_pigeon.config.loading import load_settings
from homing_pigeon.sender.client import signer_for
from tests.soak.kills.scenario import Scenario, both_sides
from tests.soak.launcher import Trap
from tests.soak.sizes import TIMEOUT_SEC


class Decisions(Scenario):
    """What a command reported as done still holds after a kill. What it did not report is done whole, or not at all."""

    FIRST_STEPS = (("store.jobs:Ledger.release", "before", 1), ("store.revocations:revoke_fingerprint", "after", 1))
    STEPS = both_sides("control.server:_answer", "control.registry:Control.apply") + both_sides(
        "jobs.approval:Approvals.hold",
        "store.approvals:ApprovalRecords.decide",
        "jobs.approval:Approvals.decide",
        "store.jobs:Ledger.release",
        "control.operations.box:set_paused",
        "store.revocations:revoke_fingerprint",
        "jobs.service:Jobs.stop",
        calls=1,
    )

    def __init__(self, *args):
        super().__init__(*args)
        self.unfinished = None  # what checks, and completes, the act that a kill cut short
        self.owner_was_told = False

    def work(self):
        act = self.chance.choice([self.approve, self.approve, self.pause, self.revoke, self.configure])
        act()
        self.unfinished = None
        self.counts[act.__name__] += 1

    def recover(self):
        if self.unfinished:
            self.unfinished()
            self.unfinished = None
        super().recover()

    def held_job(self, key):
        """Send a job that needs approval. Its answer is not waited for, so the key may be one that gets none."""
        settings = load_settings(self.runner.config_file)
        self.traffic.keyring = settings.keyring
        plain, self.traffic.signer = self.traffic.signer, signer_for(settings, key)
        job, self.traffic.signer = self.traffic.job(), plain
        self.traffic.unanswered.discard(job)
        return job

    def wait_until_held(self, job):
        self.wait(lambda: f"job {job} " in self.runner.log and job in self.owner("approve", "--json"), lambda: job)

    def approve(self):
        job, verb, state = self.held_job("careful"), self.chance.choice(["approve", "deny"]), {}

        def finish():
            if not state:
                self.wait_until_held(job)
                assert not self.traffic.runs[job]
                state["held"] = True
            if job in self.owner("approve", "--json"):
                assert "told" not in state and not self.traffic.runs[job]
                self.owner(verb, job)
                state["told"] = True
            self.wait(lambda: (self.traffic.collect(), job in self.traffic.answers)[1], lambda: f"no answer to {job}")
            answer = self.traffic.answers[job][0]
            if verb == "deny":
                assert "denied" in answer["stderr"] and not self.traffic.runs[job], answer
            else:
                assert answer["exit_code"] == 0 or "interrupted" in answer, answer

        self.unfinished = finish
        finish()

    def pause(self):
        running, done = self.traffic.job("sleep 600"), set()

        def finish():
            if "paused" not in done:
                self.owner("pause")
                done.add("paused")
            if "checked" not in done:
                refused = self.traffic.job()
                assert "paused" in self.answer(refused)["stderr"] and not self.traffic.runs[refused]
                done.add("checked")
            self.owner("resume")
            assert self.answer(running)["exit_code"] != 0

        self.unfinished = finish
        self.wait(lambda: self.traffic.runs[running], lambda: f"{running} does not run")
        finish()

    def revoke(self):
        name, state = f"key{self.chance.getrandbits(32)}", {}
        self.owner("key", "add", name, "--approval", "always")
        job = self.held_job(name)

        def finish():
            keys = {key["name"]: key["state"] for key in json.loads(self.owner("key", "list", "--json"))}
            if keys[name] != "revoked":
                assert not state
                self.owner("key", "revoke", name)
                state["told"] = True
            self.wait(lambda: job not in self.owner("approve", "--json"), lambda: f"{job} still waits")
            assert not self.traffic.runs[job]

        self.unfinished = finish
        self.wait_until_held(job)
        finish()

    def configure(self):
        seconds = self.chance.randrange(1000, 9000)
        self.owner("config", "set", "max_timeout_sec", seconds)
        assert load_settings(self.runner.config_file).max_timeout_sec == seconds


class Commands(Scenario):
    """The runner stays up, and the commands that edit its config are killed."""

    FIRST_STEPS = (("os:rename", "before", 1),)
    STEPS = both_sides("os:fsync", "os:rename", "control.editing:faults_of", "control.wire:write_message", calls=1)

    def __init__(self, *args):
        super().__init__(*args)
        self.victim, self.command_sec = self.start_runner(), 0.1
        self.recover()
        self.work()

    def config(self):
        return json.loads(self.runner.config_file.read_text())

    def edit(self):
        """A command, the top-level settings that it changes, and a test of whether it has changed all of them."""
        old, number = self.config(), self.chance.randrange(1000, 10**6)
        name, keys = f"key{number}", {"additional_secrets", "key_policies"}
        return self.chance.choice(
            [
                (("config", "set", "max_timeout_sec", number), {"max_timeout_sec"}),
                (("key", "add", name, "--max-timeout", 5), keys),
                (("key", "set", "careful", "--max-timeout", number), {"key_policies"}),
                (("key", "rotate", "careful"), {"additional_secrets"}),
            ]
        ), old

    def changed_since(self, old):
        return {name for name, value in self.config().items() if old.get(name) != value}

    def work(self):
        (words, changes), old = self.edit()
        began = time.monotonic()
        self.owner(*words)
        self.command_sec = time.monotonic() - began
        assert self.changed_since(old) == changes

    def kill(self, step):
        code = 0
        while code == 0:  # a random kill may come too late
            (words, changes), old = self.edit()
            command = self.command(*words, trap=step and Trap(*step))
            if not command.has_ended(TIMEOUT_SEC if step else self.chance.uniform(0, self.command_sec)):
                command.signal(signal.SIGKILL)
            code = command.wait()
            assert code == -signal.SIGKILL or not (code or step), (self.root / "said").read_text()
            assert self.changed_since(old) in (set(), changes) and old.keys() <= self.config().keys()
        self.counts["edits that had been saved"] += bool(self.changed_since(old))
        keys = json.loads(self.owner("key", "list", "--json"))
        assert {key["key_id"] for key in keys if key["state"] == "active"} == {
            key.fingerprint for key in load_settings(self.runner.config_file).keyring
        }
        self.work()
        self.recover()
        self.check_nothing_left()

    def start_victim(self, trap=None):
        return self.victim
