"""A sender that remembers all that it sent, and an account of what ran and what was answered."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil

from homing_pigeon.config.loading import load_settings
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.framing import parse_subject, split_text
from homing_pigeon.sender.client import signer_for
from homing_pigeon.sender.messages import open_reply
from homing_pigeon.transports.folder.layout import folders
from homing_pigeon.transports.interface import TransportError
from homing_pigeon.transports.registry import open_channel
from tests.soak.sizes import TIMEOUT_SEC
from tests.support.boxes import wait_for
from tests.support.mail import make_mail
from tests.support.runners import SANDBOX


def outside_folders(root):
    """Settings that keep the inbox and the outbox out of the state folder."""
    for name in ("in", "out"):
        (root / name).mkdir(parents=True)
    return {"transport_file": {"inbox_dir": str(root / "in"), "outbox_dir": str(root / "out")}}


def sandboxed(root):
    """Settings under which a sandboxed job can still note its run."""
    (root / "runs").mkdir()
    return {"security": SANDBOX | {"confinement": {"extra_rw_binds": [[str(root / "runs"), "/runs"]]}}}


class Traffic:
    """Sends jobs and keeps count of them.

    Each job notes its own run in a file, so that the count does not rest on the runner's word.
    """

    def __init__(self, runner, root, mail=None):
        self.runner, self.mail = runner, mail
        self.settings = load_settings(runner.config_file)
        self.signer = signer_for(self.settings, "")
        self.inbox, self.outbox = folders(self.settings)
        self.keyring, self.clock_offset = self.settings.keyring, 0
        self.sent, self.unanswered, self.answers = {}, set(), defaultdict(list)
        self.noting = set()  # the jobs that note their runs
        self.runs_file = root / "runs" / "ids"
        self.runs_file.parent.mkdir(exist_ok=True)
        self.runs_file.touch()
        self._channels = {}

    def close(self):
        for channel in self._channels.values():
            channel.close()

    def job(self, script="", via=None, **members):
        job_id = f"job-{len(self.sent)}"
        if members.get("kind") != "ping":
            self.noting.add(job_id)
        noted = f"echo {job_id} >> {'/runs/ids' if self.settings.sandboxed else self.runs_file}\n{script}"
        job = {"job_id": job_id, "kind": "exec", "script": noted}
        if "steps" in members:
            job |= {"kind": "runbook", "script": None}
            members["steps"] = [{"name": "note", "run": noted}, *members["steps"]]
        return self.request("job", job | members, via)

    def request(self, verb, members, via=None):
        subject, payload = self.signer.request(
            verb, {"issued_at": format_time(time.time() + self.clock_offset)} | members
        )
        self.sent[subject.ident] = via or self.settings.transports[0], subject, self.signer.body(subject, payload)
        self.unanswered.add(subject.ident)
        self.repeat(subject.ident)
        return subject.ident

    def repeat(self, ident):
        """Send the very same message, as a retry or a replay would."""
        via, subject, body = self.sent[ident]
        if via == "email":
            self.mail.deliver(make_mail(str(subject), body))
        else:
            wait_for(lambda: self._posted(via, subject, body), f"{via} to take {ident}", TIMEOUT_SEC)

    def _posted(self, via, subject, body):
        with suppress(TransportError):
            self.channel(via).post(subject, body)
            return True
        return False

    def channel(self, via):
        if via not in self._channels:
            self._channels[via] = open_channel(via, self.settings, self.signer.key)
        return self._channels[via]

    def collect(self):
        """Take the replies that have come. Returns how many requests still have none."""
        for subject, body in self._arrivals():
            self.answers[subject.ident].append(open_reply(body, subject, self.keyring))
            self.unanswered.discard(subject.ident)
        return len(self.unanswered)

    def _arrivals(self):
        for path in sorted(self.outbox.glob("*.txt")):
            line, body = split_text(path.read_text())
            path.unlink()
            yield parse_subject(line), body
        while self.mail and self.mail.submitted:
            reply = self.mail.submitted.pop(0)
            yield parse_subject(reply["Subject"]), reply.get_body().get_content()
        for via, subject, _ in [self.sent[ident] for ident in self.unanswered & self.sent.keys()]:
            if via not in ("file", "email"):
                with suppress(TransportError):
                    yield from ((subject.reply, body) for body in self.channel(via).replies(subject.reply, 0))

    def answer(self, ident):
        self._wait(lambda: ident not in self.unanswered)
        return self.answers[ident][-1]

    def settle(self, leaving=0):
        self._wait(lambda: len(self.unanswered) <= leaving)

    def _wait(self, enough):
        def done():
            self.collect()
            return enough()

        try:
            wait_for(done, timeout=TIMEOUT_SEC)
        except TimeoutError:
            raise AssertionError(f"no answer to {sorted(self.unanswered)[:9]}\n{self.runner.log[-3000:]}") from None

    def replay_all(self):
        """Send every message again, and return once the runner has dealt with every copy."""
        for ident in list(self.sent):
            self.repeat(ident)
        wait_for(lambda: not any(self.inbox.glob("*.txt")), "the replays to be taken", TIMEOUT_SEC)

    def works(self, via=None):
        return self.answer(self.job("echo alive", via)).get("stdout") == "alive\n"

    @property
    def runs(self):
        return Counter(self.runs_file.read_text().split())

    def check_account(self):
        """Nothing ran twice, all is answered, and no answer claims a run that did not happen."""
        self.settle()
        runs = self.runs
        assert [job_id for job_id, count in runs.items() if count > 1] == []
        for ident, answers in self.answers.items():
            if ident in self.noting and any(answer.get("exit_code", -1) >= 0 for answer in answers):
                assert runs[ident] == 1, ident
        assert "Traceback" not in self.runner.log, self.runner.log.partition("Traceback")[2][:3000]


def cpu_seconds(runner):
    """The runner's own CPU time, without its jobs'."""
    return sum(psutil.Process(runner.process.pid).cpu_times()[:2])


def wait_for_log(runner, words, times=1):
    try:
        wait_for(lambda: runner.log.count(words) >= times, timeout=TIMEOUT_SEC)
    except TimeoutError:
        raise AssertionError(f"the log does not say {words!r}:\n{runner.log[-3000:]}") from None
