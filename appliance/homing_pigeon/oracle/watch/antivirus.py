"""Ask the box's own antivirus about quarantined files."""

import os
import subprocess
from pathlib import Path
from typing import Literal

from homing_pigeon.workspaces.exposure import JobWritable

Verdict = Literal["confirmed", "clean", "unavailable"]

TIMEOUT_SEC = 120
# The daemon answers at once; the plain scanner first loads its signatures.
_SCANNERS = (
    ("clamdscan", "--fdpass"),
    ("clamscan", "--recursive", "--follow-dir-symlinks=0", "--follow-file-symlinks=0"),
)
_VERDICTS: dict[int, Verdict] = {0: "clean", 1: "confirmed"}


def ask_antivirus(folder: Path, job_writable: JobWritable) -> Verdict:
    env = os.environ | {"PATH": os.pathsep.join(job_writable.search_path())}
    for name, *options in _SCANNERS:
        if (scanner := job_writable.which(name)) is None:
            continue
        try:
            command = [scanner, *options, "--quiet", str(folder)]
            scan = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SEC)
        except (OSError, subprocess.TimeoutExpired):
            continue
        if scan.returncode in _VERDICTS:
            return _VERDICTS[scan.returncode]
    return "unavailable"
