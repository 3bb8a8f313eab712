"""The loop that all kill tests share: start, recover, check, work, die."""

import os
import random
import signal
import stat
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from tests.soak.launcher import Trap
from tests.soak.sizes import TIMEOUT_SEC
from tests.soak.traffic import Traffic

SETTINGS = {"workers": 2, "result_resend_backoff_sec": 0.2}
_EARLY_SHARE = 0.2


class Killed(Exception):
    """The victim has died. Any wait of a scenario can raise this."""


def both_sides(*functions, calls=3):
    """Steps just before and just after each function. The kill comes at one of its first `calls` calls."""
    return [(function, moment, calls) for function in functions for moment in ("before", "after")]


def is_temporary(name):
    return name.startswith((".pigeon-", "trial-")) or name.endswith(".part")


class Scenario:
    """Kills a runner again and again. A subclass says what the runner is given to do, and what must hold.

    Each life of the victim is `recover`, a search for leftovers, and then `work` until it dies. `after_kill` sees the
    disk as the kill left it. A fifth of the kills are not held back until `recover` is over.
    """

    FIRST_STEPS = ()  # those that the short run never leaves out
    STEPS = ()

    def __init__(self, launcher, runner, root, mail=None):
        self.launcher, self.runner, self.root = launcher, runner, root
        self.traffic, self.counts = Traffic(runner, root, mail), Counter()
        self.chance = random.Random()
        self.victim, self._dies_at = None, None
        self._seconds = {"recover": 0.3, "work": 0.2}  # how long each last took, which spreads the random kills

    def work(self):
        raise NotImplementedError

    def recover(self):
        self.traffic.job()  # it is answered only once the start is over
        self.settle()

    def after_kill(self):
        pass

    def check_at_end(self):
        self.traffic.check_account()
        assert all(answer == answers[0] for answers in self.traffic.answers.values() for answer in answers)

    def start_victim(self, trap=None):
        return self.start_runner(trap)

    def start_runner(self, trap=None):
        words = ["run", "--config", self.runner.config_file]
        return self.launcher.start(words, self.runner.log_file, self.runner.env, trap, self.root / "runs")

    def endure(self, kills, seed):
        """Half of the kills come at named steps, or more if that is too few for all of them."""
        self.chance.seed(f"{type(self).__name__} {seed}")
        steps = [*self.FIRST_STEPS, *self.chance.sample(self.STEPS, len(self.STEPS))]
        at_steps = min(kills * 3 // 4, max(kills // 2, len(steps)))
        plan = [*islice(cycle(steps), at_steps), *[None] * (kills - at_steps)]
        self.chance.shuffle(plan)
        try:
            for step in plan:
                self.kill(step)
                self.after_kill()
            self.finish()
        finally:
            self.launcher.end_all()
            self.traffic.close()
        answers = [answers[0] for answers in self.traffic.answers.values()]
        self.counts.update({"answers": len(answers), "interrupted": sum("interrupted" in each for each in answers)})
        assert self.counts["interrupted"] <= kills * (SETTINGS["workers"] + 1)  # the one more is a service
        return f"{kills} kills, {at_steps} at steps; " + ", ".join(f"{n} {what}" for what, n in self.counts.items())

    def kill(self, step):
        """Start the victim, and return once it has died at this step, or at a random moment if there is none."""
        armed, is_early = self.root / "armed", self.chance.random() < _EARLY_SHARE and step not in self.FIRST_STEPS
        armed.unlink(missing_ok=True)

        def arm(phase):
            armed.touch()
            self._dies_at = None if step else time.monotonic() + self.chance.uniform(0, self._seconds[phase])

        if is_early:
            arm("recover")
        self.victim = self.start_victim(step and Trap(*step[:2], self.chance.randint(1, step[2]), str(armed)))
        try:
            self._timed("recover", self.recover)
            self.check_nothing_left()
            if not is_early:
                arm("work")
            deadline = time.monotonic() + TIMEOUT_SEC
            while time.monotonic() < deadline:
                self._timed("work", self.work)
            raise AssertionError(f"never reached {step}")
        except Killed:
            self._dies_at = None
            assert self.victim.wait() == -signal.SIGKILL and armed.exists(), self.runner.log[-3000:]

    def finish(self):
        self.victim = self.start_victim()
        self.recover()
        self.check_nothing_left()
        self.work()
        self.check_at_end()
        for command in reversed(list(self.launcher.running.values())):
            command.signal(signal.SIGTERM)
            assert command.has_ended(TIMEOUT_SEC)
            command.wait()
        self.victim = None
        self.check_nothing_left()

    def _timed(self, phase, act):
        began = time.monotonic()
        act()
        self._seconds[phase] = time.monotonic() - began

    def wait(self, find, what):
        """Wait until `find` returns something. A random kill is dealt from here. `what` describes a timeout."""
        deadline = time.monotonic() + TIMEOUT_SEC
        while not (found := find()):
            assert time.monotonic() < deadline, f"{what()}\n{self.runner.log[-3000:]}"
            pause = self.chance.uniform(0.002, 0.02)
            time.sleep(max(0, min(pause, self._dies_at - time.monotonic())) if self._dies_at else pause)
            if self._dies_at and time.monotonic() >= self._dies_at:
                self.victim.signal(signal.SIGKILL)
                self.victim.has_ended(TIMEOUT_SEC)
            if self.victim and self.victim.has_ended():
                raise Killed
        return found

    def settle(self):
        self.wait(lambda: not self.traffic.collect(), lambda: f"no answer to {sorted(self.traffic.unanswered)}")

    def answer(self, ident):
        self.settle()
        return self.traffic.answers[ident][0]

    def send(self, kind, **members):
        return self.traffic.request("job", {"job_id": f"job-{len(self.traffic.sent)}", "kind": kind} | members)

    def command(self, *words, trap=None):
        """Start one of the owner's commands."""
        (self.root / "said").write_text("")
        words = [*words, "--config", self.runner.config_file]
        return self.launcher.start(words, self.root / "said", self.runner.env, trap)

    def owner(self, *words):
        """Run one of the owner's commands to its end, and return what it printed. If the victim dies, it may fail."""
        command = self.command(*words)
        try:
            self.wait(command.has_ended, lambda: f"pigeon {words} hangs")
        finally:
            assert command.has_ended(TIMEOUT_SEC), f"pigeon {words} hangs"
            code, said = command.wait(), (self.root / "said").read_text()
            assert "Traceback" not in said, said
            self.owner_was_told = code == 0
        if code:
            assert "The runner stopped before it answered" in said, said
            self.wait(bool, lambda: f"the runner lives, but: {said}")
        return said

    def check_nothing_left(self):
        self.wait(lambda: not self.leftovers(), lambda: f"left behind: {self.leftovers()}")

    def leftovers(self):
        """Orphaned processes, temporary files, jobs' working folders, and sockets that no runner needs."""
        found, state = list(self.launcher.orphans()), self.runner.state
        for top in (self.root, self.runner.folder):
            for folder, folders, files in os.walk(top):
                found += [f"{folder}/{name}" for name in folders + files if is_temporary(name)]
                if Path(folder).parent == state / "jobs":
                    found += [f"{folder}/{name}" for name in folders]
        sockets = [path for path in state.iterdir() if _is_socket(path)]
        return found + [path for path in sockets if not (self.launcher.running and path.name == "control.sock")]


def _is_socket(path):
    return stat.S_ISSOCK(path.lstat().st_mode) if os.path.lexists(path) else False
