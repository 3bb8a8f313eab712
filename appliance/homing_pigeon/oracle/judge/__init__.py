"""A tripwire for plainly destructive jobs. It reads commands and their arguments, never substrings."""

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.judge.walk import Walk
from homing_pigeon.oracle.syntax.tree import TooComplex


def judge(program: Program, environment: JobEnvironment) -> tuple[str, ...]:
    """The objections to a job, each a short sentence. None means that it passes."""
    walk = Walk(program, environment)
    try:
        walk.execute([*program.interpreter, program.file_name, *program.args], "")
    except TooComplex as limit:
        return (*walk.objections, f"The judge cannot read this job to its end: it {limit}.")
    except RecursionError:
        return (*walk.objections, "The judge cannot read this job to its end: it nests too deeply.")
    return tuple(walk.objections)
