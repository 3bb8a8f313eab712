"""A prediction of a job's exit code, made by following its code against what it will find. Nothing is executed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.opinion.launch import start
from homing_pigeon.oracle.opinion.notes import explain
from homing_pigeon.oracle.opinion.process import Process, World
from homing_pigeon.oracle.syntax.parser import decode
from homing_pigeon.oracle.syntax.tree import TooComplex
from homing_pigeon.system import LINUX

_MOST_NOTE = 500


@dataclass(frozen=True)
class Opinion:
    verdict: Literal["likely_success", "likely_failure", "no_opinion"]
    note: str
    cause: str = ""
    subject: str = ""


def form_opinion(programs: Sequence[Program], environment: JobEnvironment) -> Opinion:
    """The programs run in turn in one folder, each in a new process, until one fails."""
    if not LINUX:
        return Opinion("no_opinion", "No prediction: only Linux's shells and commands are known.")
    try:
        return _follow(programs, environment)
    except TooComplex as limit:
        return Opinion("no_opinion", f"No prediction: the job {limit}.")
    except RecursionError:
        return Opinion("no_opinion", "No prediction: the job nests too deeply.")


def _follow(programs: Sequence[Program], environment: JobEnvironment) -> Opinion:
    world = World(environment, start)
    number = 0
    for program in programs:
        number += not program.is_check
        path = f"{environment.cwd}/{program.file_name}"
        world.files.put(path, decode(program.script))
        argv = [*program.interpreter, path, *program.args]
        status = start(Process(world, argv, dict(environment.env), environment.cwd))
        if status.failed:
            note, subject = explain(status, programs, environment)
            part = "'s check" if program.is_check else ""
            step = f"Step {number}{part}: " if len(programs) > 1 else ""
            return Opinion("likely_failure", (step + note)[:_MOST_NOTE], status.cause, subject)
        if path in world.unread:
            return Opinion("no_opinion", "No prediction: only shell and Python scripts are read.")
    return Opinion("likely_success", "Nothing in the job or its environment points to a failure.")
