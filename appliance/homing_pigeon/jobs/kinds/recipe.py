"""`recipe`: run a script that the owner wrote, with only the arguments, files and outputs that the owner allows."""

from dataclasses import replace

from homing_pigeon.config.sections import Recipe
from homing_pigeon.jobs.kinds import JobKind
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.protocol.policy import is_listed, is_listed_file, matches_whole, wildcard_hint


class RecipeKind(JobKind):
    def resolve(self, spec: JobSpec) -> JobSpec:
        job = spec.job
        if (recipe := spec.settings.recipes.get(job.recipe or "")) is None:
            raise Rejection(f"this box has no recipe {job.recipe}")
        _check_inputs(job, recipe)
        if job.workspace and job.workspace != recipe.workspace:
            spec.policy.check_workspace(job.workspace)
        if recipe.workspace:
            spec.policy.check_folder(recipe.workspace)
        unnamed = [name for name in job.outputs if not is_listed(name, recipe.allowed_outputs)]
        spec.policy.check_outputs(unnamed, recipe.workspace)
        wanted = job.timeout_sec or recipe.timeout_sec or spec.timeout_sec
        spec = replace(
            spec,
            recipe=job.recipe,
            interpreter=tuple(recipe.interpreter or spec.settings.interpreter),
            args=tuple(job.args),
            env=recipe.env,
            workspace=recipe.workspace or job.workspace,
            timeout_sec=min(wanted, recipe.timeout_sec or wanted),
        )
        return spec.with_script(recipe.script.encode(), interpreter_is_named=bool(recipe.interpreter))

    def title(self, spec: JobSpec) -> str:
        return spec.recipe or ""


def _check_inputs(job: Job, recipe: Recipe) -> None:
    most = 0 if recipe.args_pattern is None else recipe.max_args
    if len(job.args) > most:
        raise Rejection(f"the recipe {job.recipe} takes at most {most} args", "policy")
    for arg in job.args:
        if not matches_whole(recipe.args_pattern or "", arg):
            raise Rejection(f"the argument {arg[:80]!r} does not match the recipe's {recipe.args_pattern}", "policy")
    # A file such as conftest.py or a Makefile would turn "run the tests" into "run anything".
    for file in job.files:
        if not is_listed_file(file.name, recipe.allowed_files):
            setting = f"allowed_files{wildcard_hint(file.name)}"
            raise Rejection(f"the recipe {job.recipe} does not take the file {file.name} ({setting})", "policy")


KIND = RecipeKind()
