"""The programs that we run on the owner's own computer: ssh, podman and flyctl."""

import shutil
import subprocess
from pathlib import Path

from homing_pigeon.errors import PigeonError, Unavailable

SOURCES = {
    "podman": "podman (https://podman.io/docs/installation)",
    "fly": "flyctl (https://fly.io/docs/flyctl/install/)",
}


def locate(program: str) -> str:
    if path := shutil.which(program):
        return path
    raise Unavailable(f"This needs `{program}` on this computer. Install {SOURCES.get(program, 'the OpenSSH client')}.")


def attempt(program: str, *args: str | Path) -> subprocess.CompletedProcess[str]:
    command = [locate(program), *args]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def output(program: str, *args: str | Path) -> str:
    done = attempt(program, *args)
    if done.returncode:
        raise PigeonError("\n".join([f"`{program} {args[0]}` failed:", *done.stderr.splitlines()[-20:]]))
    return done.stdout.strip()
