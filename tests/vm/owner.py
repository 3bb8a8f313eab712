"""The computer from which the owner deploys, and sends jobs."""

import subprocess
import sys
from pathlib import Path

from homing_pigeon.config.file import write_config
from homing_pigeon.sender import Client
from tests.support.images import podman_env
from tests.support.virtual_machine import PATIENCE_SEC


class OwnersComputer:
    def __init__(self, folder, mailbox):
        self.folder, self.mail_config = folder, folder / "mail.json"
        homes = {name: str(folder / name.lower()) for name in ("HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")}
        self.environment = podman_env() | homes | {"PYTHONUNBUFFERED": "1"}
        self.config_file = Path(homes["XDG_STATE_HOME"], "pigeon-deploy/pigeon/config.json")
        write_config(self.mail_config, mailbox.settings)

    def start(self, *words, setup="", source=None, cwd=None):
        """Start `pigeon-deploy` after the Python in `setup`, from the checkout `source` if that is not this one."""
        line = [sys.executable, "-c", f"{setup}\nfrom pigeon_deploy import cli; cli.run()", *map(str, words)]
        path = {"PYTHONPATH": f"{source}/appliance:{source}/provision"} if source else {}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        print("$ pigeon-deploy", *words)
        return subprocess.Popen(line, env=self.environment | path, cwd=cwd or self.folder, **pipes)

    def deploy(self, *words, code=0, **options):
        """Run `pigeon-deploy` to its end, and return all that it printed."""
        said = ""
        with self.start(*words, **options) as command:
            for line in command.stdout:
                print(line, end="")
                said += line
        assert command.returncode == code and "Traceback" not in said.replace("\n  Traceback", ""), said
        return said

    def run_job(self, script, config_file=None, **members):
        with Client.from_config(config_file or self.config_file) as box:
            return box.wait(box.submit(script, **members), PATIENCE_SEC)
