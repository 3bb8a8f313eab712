"""Everything that a user's program or config may rely on, as a flat set of names."""

import inspect

import typer

from docs.generate import leaf_commands, setting_rows
from homing_pigeon import sender
from homing_pigeon.agent.settings import AgentSettings
from homing_pigeon.cli.main import COMMANDS, load_command
from homing_pigeon.config.profiles import profile_names
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.health import Health
from homing_pigeon.runner.metrics import build_registry
from homing_pigeon.sender.mcp_server import TOOL_GROUPS
from homing_pigeon.senses import kit
from pigeon_deploy.cli import app as deploy
from tests.support.boxes import make_box


def surface(folder):
    objects = {f"homing_pigeon.sender.{name}": getattr(sender, name) for name in sender.__all__}
    objects |= {
        "homing_pigeon.senses.kit.Sense": kit.Sense,
        "homing_pigeon.senses.kit.finished_files": kit.finished_files,
    }
    return {
        *(f"setting {key}" for key, _ in setting_rows(Settings)),
        *(f"agent setting {key}" for key, _ in setting_rows(AgentSettings)),
        *(f"profile {name}" for name in profile_names()),
        *(line for name in COMMANDS for line in _flags(f"pigeon {name}", load_command(name))),
        *_flags("pigeon-deploy", typer.main.get_command(deploy)),
        *_metrics(make_box(folder)),
        *(line for name, thing in objects.items() for line in _python(f"python {name}", thing)),
        *(line for group in TOOL_GROUPS for line in _python("mcp tools", group)),
    }


def _flags(name, command):
    for path, leaf in leaf_commands(name, command):
        yield f"command {path}"
        options = (param for param in leaf.params if param.param_type_name == "option")
        yield from (f"command {path} {flag}" for option in options for flag in (*option.opts, *option.secondary_opts))


def _metrics(box):
    for family in build_registry(box, Health(box, ["file"])).collect():
        for sample in family.samples if family.name.startswith("pigeon") else ():
            yield f"metric {sample.name}{{{','.join(sorted(sample.labels))}}}"


def _python(name, thing):
    yield name
    if inspect.isclass(thing):
        for member in [*vars(thing), *getattr(thing, "__dataclass_fields__", ())]:
            if not member.startswith("_"):
                yield from _python(f"{name}.{member}", getattr(thing, member, None))
    elif callable(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            where = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            optional = "" if parameter.default is parameter.empty else ", optional"
            yield f"{name}({parameter.name}{where}{optional})"
