"""Everything that a job needs before it can be reviewed: its scripts, its files, and the scene that it will run in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.builder import Site, Stage
from homing_pigeon.execution.environment import Program, Scene
from homing_pigeon.execution.files import Input, fetch_inputs, fetch_script
from homing_pigeon.execution.lifetime import Brake
from homing_pigeon.jobs.spec import Order
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.catalog import choose_site

DOWNLOADS = "downloads"


@dataclass(frozen=True)
class Prepared:
    order: Order
    programs: Sequence[Program]
    inputs: Sequence[Input]
    site: Site
    scene: Scene


def prepare(order: Order, key: str, folder: Path, stage: Stage, settings: Settings, brake: Brake) -> Prepared:
    """Changes nothing but the job's own `folder`. Raises Rejection."""

    def stopped() -> bool:
        return brake.halt is not None

    job = order.job
    site = replace(choose_site(folder, key, order.workspace, settings, stage), several_processes=bool(order.steps))
    programs = [order.program(fetch_script(job, settings, stopped))] if job.kind == "exec" else order.written_programs()
    order.check_programs(programs)
    script_name = programs[0].file_name
    if not site.lasting and any(file.name.partition("/")[0] == script_name for file in job.files):
        raise Rejection(f"the name {script_name} is taken by the job's script; rename that file")
    inputs = list(fetch_inputs(job.files, folder / DOWNLOADS, settings, stopped))

    env = dict(order.env)
    if site.lasting and script_name == "script.py":  # so that it can import what is in the workspace
        env.setdefault("PYTHONPATH", stage.scene(site, {}).cwd)
    scene = stage.scene(site, env, [*stage.limits.allowed_hosts, *order.policy.allowed_hosts])
    staged = {file.name: file.source if isinstance(file.source, bytes) else None for file in inputs}
    staged |= {} if site.lasting else {script_name: programs[0].script}
    scene = replace(scene, staged=staged)
    scene = stage.with_interpreter(scene, order.interpreter[0], owners_choice=order.interpreter_is_owners_choice)
    return Prepared(order, programs, inputs, site, scene)
