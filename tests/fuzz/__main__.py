"""`python -m tests.fuzz [SECONDS [TARGET...]]` fuzzes each target with atheris, and keeps what it finds in .fuzz/.

The seconds are processor time, so that a busy machine tries as many inputs.
"""

import logging
import os
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import atheris

instrumented = partial(
    atheris.instrument_imports,
    include=["homing_pigeon", "email", "imaplib", "tarfile", "h11"],
    enable_loader_override=False,
)

with instrumented():
    from tests.fuzz.targets import TARGETS, seeds


def fuzz(name, seconds):
    """Fuzz one target. This never returns, since libFuzzer ends the process itself at a fault."""
    logging.disable(logging.WARNING)
    corpus = Path(".fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed)
        with instrumented():  # for what is imported only when it is used
            TARGETS[name](seed)
    deadline, inputs = time.process_time() + seconds, count(1)

    def try_input(data):
        TARGETS[name](data)
        if (tried := next(inputs)) % 10 == 0 and time.process_time() > deadline:
            print(f"{name}: no fault in {tried:,} inputs", flush=True)
            os._exit(0)

    limits = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
    atheris.Setup([name, str(corpus), *limits, f"-artifact_prefix={corpus}-", "-verbosity=0"], try_input)
    atheris.Fuzz()


def finds_fault(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        if not (pid := os.fork()):
            tempfile.tempdir = scratch
            fuzz(name, seconds)
        return os.waitpid(pid, 0)[1] != 0


def main(seconds="60", *names):
    if unknown := set(names) - TARGETS.keys():
        sys.exit(f"No such target: {', '.join(unknown)}. There are: {', '.join(TARGETS)}.")
    if failed := [name for name in names or TARGETS if finds_fault(name, int(seconds))]:
        sys.exit(f"Found faults in: {', '.join(failed)}. The inputs are in .fuzz/.")


main(*sys.argv[1:])
