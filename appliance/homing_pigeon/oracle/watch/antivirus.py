"""Referring quarantined files to the box's own antivirus."""

import subprocess
from pathlib import Path
from typing import Literal

Verdict = Literal["confirmed", "clean", "unavailable"]

TIMEOUT_SEC = 120
# The daemon answers at once; the plain scanner first loads its signatures.
_SCANNERS = (
    ("clamdscan", "--fdpass"),
    ("clamscan", "--recursive", "--follow-dir-symlinks=0", "--follow-file-symlinks=0"),
)
_VERDICTS: dict[int, Verdict] = {0: "clean", 1: "confirmed"}


def ask_antivirus(folder: Path) -> Verdict:
    for scanner in _SCANNERS:
        try:
            scan = subprocess.run(
                [*scanner, "--quiet", folder], stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SEC
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if scan.returncode in _VERDICTS:
            return _VERDICTS[scan.returncode]
    return "unavailable"
