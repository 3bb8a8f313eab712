"""Scores opinions against real exit codes: `python -m tests.support.corpus tests/oracle/corpus/held_out.txt`.

A case starts with `=== name | interpreter | {"args": [], "env": {}, "files": {}, "crlf": true}`; all after the name
is optional. No outcome is stored: each script is run in a sandbox, and that run is the truth.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from homing_pigeon.oracle.opinion import Opinion, form_opinion
from tests.support.environments import program, really_run, sandbox_environment

FOLDER = Path(__file__).parents[1] / "oracle" / "corpus"


class Outcome(NamedTuple):
    name: str
    opinion: Opinion
    exit_code: int

    @property
    def right(self):
        return self.opinion.verdict == ("likely_failure" if self.exit_code else "likely_success")


def cases(path, work=None):
    for case in re.split(r"(?m)^=== ", path.read_text())[1:]:
        header, _, script = case.partition("\n")
        name, *more = header.split(" | ")
        extra = json.loads(more[1]) if more[1:] else {}
        script = script.replace("\n", "\r\n") if extra.get("crlf") else script
        staged = {file: content.encode() for file, content in extra.get("files", {}).items()}
        job = program(script, more[0].split() if more else ["sh"], extra.get("args", ()))
        yield name, job, sandbox_environment(work and Path(tempfile.mkdtemp(dir=work)), extra.get("env"), staged)


def outcomes(path, work):
    return [
        Outcome(name, form_opinion([job], environment), really_run(job, environment).returncode)
        for name, job, environment in cases(path, work)
    ]


def report(results):
    warned = [result for result in results if result.opinion.verdict == "likely_failure"]
    caught, failed = sum(result.right for result in warned), sum(result.exit_code != 0 for result in results)
    print(f"accuracy {sum(result.right for result in results)}/{len(results)}", end=", ")
    print(f"precision {caught}/{len(warned)}, recall {caught}/{failed}")
    for result in results:
        if not result.right:
            print(f"wrong: {result.name}: exit {result.exit_code}: {result.opinion.note}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        report(outcomes(Path(sys.argv[1]), scratch))
