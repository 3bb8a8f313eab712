"""A real console in its own process, and a plain HTTP client that has signed in to it."""

import os
import re
import subprocess

import requests

from tests.support.boxes import wait_for
from tests.support.runners import PIGEON


def stranger():
    session = requests.Session()
    session.trust_env = False
    return session


class Console:
    """`words` are those of a `pigeon` command that serves a console. What it prints goes to `log_file`."""

    def __init__(self, log_file, *words, env=None):
        self.log_file = log_file
        with log_file.open("w") as log:
            command = [*PIGEON, *map(str, words)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))

    @classmethod
    def of(cls, runner, *flags, env=None):
        words = ["console", "--config", runner.config_file, *(flags or ["--no-open"])]
        return cls(runner.folder / f"console-{os.urandom(4).hex()}.log", *words, env=env)

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.log_file.read_text()
            return re.search(r"^(http://[^/]+)\S+$", self.log_file.read_text(), re.MULTILINE)

        try:
            self.address, self.root = wait_for(address, "the sign-in address", 90).group(0, 1)
        except BaseException:
            self.process.terminate()
            raise
        self.http = stranger()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(30)

    def sign_in(self):
        self.csrf = re.search(r'name="csrf" value="(.*?)"', self.http.get(self.address).text)[1]
        return self

    def get(self, path, **query):
        return self.http.get(self.root + path, params=query, timeout=60)

    def post(self, path, **fields):
        return self.http.post(self.root + path, {"csrf": self.csrf} | fields, timeout=60)
