"""Exactly what a job will run: its digest, which an approval is bound to, and the card that shows it."""

import hashlib
import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from homing_pigeon.disclosure.findings import Prediction
from homing_pigeon.execution.environment import Program
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.text import one_line, printable


@dataclass(frozen=True)
class Case:
    programs: tuple[Program, ...]  # after any repair
    env: Mapping[str, str]
    files: Mapping[str, str]  # name: SHA-384 of the real content
    workspace: str | None
    timeout_sec: float
    objections: tuple[str, ...]
    prediction: Prediction | None

    def digest(self, record: JobRecord) -> str:
        """Opinions are left out: they may change while a job waits, and do not change what runs."""
        programs = [(one.interpreter, hashlib.sha384(one.script).hexdigest(), one.args) for one in self.programs]
        parts = (record.digest, programs, dict(self.env), dict(self.files), self.workspace, float(self.timeout_sec))
        return hashlib.sha384(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def card(self, record: JobRecord, *, changed: bool, conceal: Callable[[str], str] = str) -> str:
        """Nothing is cut. Each fact is one line and each script line is numbered, so neither can pose as the other."""
        lines = [f"Job {record.job_id} waits for your approval."]
        if changed:
            lines.append("It has CHANGED since you approved it.")
        lines += [one_line(fact, len(fact)) for fact in map(conceal, self._facts(record))]
        for program in self.programs:
            command = conceal(shlex.join((*program.interpreter, program.file_name, *program.args)))
            script = printable(conceal(program.script.decode(errors="backslashreplace"))).removesuffix("\n")
            lines += ["", f"Runs: {one_line(command, len(command))}"]
            lines += [f"{number}| {line}" for number, line in enumerate(script.split("\n"), 1)]
        return "\n".join(lines)

    def _facts(self, record: JobRecord) -> Iterator[str]:
        yield f"Key: {record.key_name}"
        yield f"Digest: {self.digest(record)[:16]}"
        yield f"Timeout: {self.timeout_sec:g} s"
        if self.workspace:
            yield f"Workspace: {self.workspace}"
        yield from (f"The judge objects: {objection}" for objection in self.objections)
        if opinion := self.prediction:
            repaired = " (shown as repaired)" if opinion.repaired else ""
            yield f"The Oracle's opinion{repaired}: {opinion.verdict.replace('_', ' ')}. {opinion.note}"
        yield from (f"File: {name} (SHA-384 {digest[:16]})" for name, digest in self.files.items())
        yield from (f"Variable: {name}={shlex.quote(value)}" for name, value in self.env.items())
