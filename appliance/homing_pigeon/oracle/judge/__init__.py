"""The judge: it objects to plainly destructive jobs. It reads commands and their arguments, never substrings."""

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.judge.ownership import Folders
from homing_pigeon.oracle.judge.walk import CommandWalker
from homing_pigeon.oracle.syntax.tree import TooComplex


def judge(program: Program, environment: JobEnvironment, folders: Folders | None = None) -> tuple[str, ...]:
    """Return the objections to a job, each a short sentence. A job with none passes.

    Without `folders`, the job starts in a throwaway folder and is offered none.
    """
    walker = CommandWalker(program, environment, folders or Folders((environment.cwd,)))
    try:
        walker.execute([*program.interpreter, program.file_name, *program.args], "")
    except TooComplex as limit:
        return (*walker.objections, f"The judge cannot read this job to its end: it {limit}.")
    except RecursionError:
        return (*walker.objections, "The judge cannot read this job to its end: it nests too deeply.")
    return tuple(walker.objections)
