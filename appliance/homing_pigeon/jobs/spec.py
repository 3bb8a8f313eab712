"""Reading a signed job as an order: what it may ask for, and what it means under today's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from homing_pigeon.config.sections import Recipe
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import Program
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.messages import Job, Step
from homing_pigeon.protocol.policy import KeyPolicy, matches_whole


@dataclass(frozen=True)
class JobSpec:
    job: Job
    policy: KeyPolicy
    recipe: Recipe | None
    interpreter: tuple[str, ...]
    default_interpreter: tuple[str, ...]
    env: Mapping[str, str]
    workspace: str | None
    timeout_sec: float
    max_script_bytes: int

    @property
    def steps(self) -> Sequence[Step]:
        return self.job.steps if self.job.kind == "runbook" else ()

    @property
    def interpreter_is_owners_choice(self) -> bool:
        return self.recipe is not None or self.interpreter == self.default_interpreter

    def written_programs(self) -> list[Program]:
        """Its programs in the order that they run, unless one has to be downloaded."""
        if self.recipe:
            return [self.program(self.recipe.script.encode())]
        if self.steps:
            texts = (pair for step in self.steps for pair in ((step.run, False), (step.check, True)))
            return [self.program(text.encode(), is_check=is_check) for text, is_check in texts if text is not None]
        return [] if self.job.script_url else [self.program((self.job.script or "").encode())]

    def program(self, script: bytes, *, is_check: bool = False) -> Program:
        return Program(self.interpreter, script, tuple(self.job.args), is_check)

    def check_programs(self, programs: Sequence[Program]) -> None:
        """For what will really run: after a download, and again after a repair."""
        if sum(len(program.script) for program in programs) > self.max_script_bytes:
            raise Rejection(f"its script is over max_script_bytes ({self.max_script_bytes}); send data as files")
        if self.recipe is None:
            self.policy.check_scripts(program.script for program in programs)
            for program in programs:
                self.policy.check_interpreter(program.interpreter, self.default_interpreter)


def resolve(job: Job, key: Key, settings: Settings) -> JobSpec:
    """Raises Rejection."""
    policy = settings.policy_for(key)
    policy.check(job, settings.interpreter)
    recipe = _recipe(job, settings) if job.kind == "recipe" else None
    if recipe is None:
        interpreter, env, workspace = job.interpreter, job.env, job.workspace
        wanted, recipes_limit = job.timeout_sec, None
    else:
        interpreter, env, workspace = recipe.interpreter, recipe.env, recipe.workspace or job.workspace
        wanted, recipes_limit = job.timeout_sec or recipe.timeout_sec, recipe.timeout_sec
    limits = (wanted or settings.default_timeout_sec, recipes_limit, policy.max_timeout_sec, settings.max_timeout_sec)
    default = tuple(settings.interpreter)
    timeout_sec = min(filter(None, limits))
    return JobSpec(
        job,
        policy,
        recipe,
        tuple(interpreter or default),
        default,
        env,
        workspace,
        timeout_sec,
        settings.max_script_bytes,
    )


def _recipe(job: Job, settings: Settings) -> Recipe:
    if (recipe := settings.recipes.get(job.recipe or "")) is None:
        raise Rejection(f"this box has no recipe {job.recipe}")
    most = 0 if recipe.args_pattern is None else recipe.max_args
    if len(job.args) > most:
        raise Rejection(f"the recipe {job.recipe} takes at most {most} args", "policy")
    for arg in job.args:
        if not matches_whole(recipe.args_pattern or "", arg):
            raise Rejection(f"the argument {arg[:80]!r} does not match the recipe's {recipe.args_pattern}", "policy")
    # A file such as conftest.py or a Makefile would turn "run the tests" into "run anything".
    for name in [file.name for file in job.files]:
        if not any(fnmatchcase(name, pattern) for pattern in recipe.allowed_files):
            raise Rejection(f"the recipe {job.recipe} does not take the file {name} (allowed_files)", "policy")
    return recipe
