"""One runner under measurement, ours or the reference, driven the same way."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from homing_pigeon.config.file import write_config
from homing_pigeon.protocol.framing import join_text, split_text
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.sender.messages import Signer, open_reply
from tests.support.mail import make_mail
from tests.support.reference import reference_config
from tests.support.runners import SANDBOX


def until(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline, "no answer in five minutes"
        time.sleep(0.001)
    return found


class Contestant:
    """A runner to measure.

    It is sandboxed with two workers, on folders or on `mail`, unless the settings say otherwise.
    """

    def __init__(self, command, mail=None, **settings):
        self._scratch = tempfile.TemporaryDirectory(prefix="bench-")
        self._folder, self._mail = Path(self._scratch.name), mail
        chosen = {"workers": 2, "security": SANDBOX} | (mail.settings if mail else {}) | settings
        write_config(self._folder / "config.json", config := reference_config(self._folder, **chosen))
        self._signer = Signer(Key("default", config["shared_secret"]))
        self._process = psutil.Popen(
            [*command, "--config", self._folder / "config.json"],
            env=os.environ | {"HOME": str(self._folder)} | (mail.env if mail else {}),
            cwd=self._folder,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )

    def __enter__(self):
        self.run("date")
        return self

    def __exit__(self, *_):
        for member in (*self._process.children(recursive=True), self._process):
            with suppress(psutil.Error):
                member.kill()
        self._process.wait()
        self._scratch.cleanup()

    def sealed(self, script):
        subject, payload = self._signer.request("job", {"kind": "exec", "script": script})
        return subject, self._signer.body(subject, payload)

    def post(self, subject, body):
        if self._mail:
            self._mail.deliver(make_mail(str(subject), body))
        else:
            (self._folder / "staged").write_text(join_text(subject, body))
            (self._folder / "staged").rename(self._folder / "in" / f"{subject.ident}.txt")

    def answer(self, subject):
        """The reply's body, if it has come."""
        if self._mail:
            return next((m.get_content() for m in self._mail.submitted if m["Subject"] == str(subject.reply)), None)
        with suppress(FileNotFoundError):
            return split_text((self._folder / "out" / f"{subject.ident}.result.txt").read_text())[1]

    def check(self, subject):
        result = open_reply(until(lambda: self.answer(subject)), subject.reply, Keyring([self._signer.key]))
        assert result["exit_code"] == 0, result

    def run(self, script):
        """Seconds from sealing the job to holding its verified result."""
        began = time.perf_counter()
        subject, body = self.sealed(script)
        self.post(subject, body)
        self.check(subject)
        return time.perf_counter() - began

    def megabytes(self):
        """Proportional set size, with all its children."""
        total = 0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    def cpu_seconds(self):
        return sum(self._process.cpu_times()[:4])
