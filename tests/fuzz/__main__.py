"""`python -m tests.fuzz [SECONDS [TARGET...]]` fuzzes each target with atheris, and keeps what it finds in .fuzz/."""

import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["homing_pigeon", "email"], enable_loader_override=False):
    from tests.fuzz.targets import TARGETS, seeds


def fuzz(name, seconds):
    """Fuzz one target. This never returns, since libFuzzer ends the process itself."""
    corpus = Path(".fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
    output = [f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *limits, *output], TARGETS[name])
    atheris.Fuzz()


def main(seconds="60", *names):
    if unknown := set(names) - TARGETS.keys():
        sys.exit(f"No such target: {', '.join(unknown)}. There are: {', '.join(TARGETS)}.")
    if len(names) == 1:
        fuzz(names[0], int(seconds))
    command = [sys.executable, "-m", "tests.fuzz", seconds]
    if failed := [name for name in names or TARGETS if subprocess.run([*command, name]).returncode]:
        sys.exit(f"Found faults in: {', '.join(failed)}. The inputs are in .fuzz/.")


main(*sys.argv[1:])
