"""The table of commands."""

from importlib import import_module
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from homing_pigeon import __version__
from homing_pigeon.cli.options import Argument, Option, Subcommands
from homing_pigeon.cli.process import run_as_process

# Under each heading of the help, name: (module and attribute, summary).
# The attribute is a function, a Typer of subcommands, or a `Subcommands`.
# A command's module is imported only when it is chosen, which keeps the start quick and the runner small.
GROUPS = {
    "Every day": {
        "console": ("console:console", "Watch the box, approve and review changes in a browser."),
        "jobs": ("jobs:jobs", "List what ran and what was refused."),
        "show": ("jobs:show", "Show one job with its whole output."),
        "approve": ("approval:approve", "Let a held job run."),
        "deny": ("approval:deny", "Reject a held job."),
        "grant": ("grants:app", "List and revoke the hosts that you allowed on request."),
        "stop": ("jobs:stop", "End any key's job."),
        "services": ("services:app", "List, stop and open the servers that assistants keep running."),
        "pause": ("approval:pause", "End running jobs and refuse new ones."),
        "resume": ("approval:resume", "Take jobs again."),
        "ask": ("ask:ask", "Ask the Oracle about this box."),
    },
    "Set up": {
        "demo": ("demo:demo", "Send a job through a private mail server, showing each hop."),
        "init": ("init:init", "Set up this box: mailbox, secret and sandbox."),
        "connect": ("connect:connect", "Connect Claude, ChatGPT, Codex or Cursor to the running box."),
        "login": ("login:login", "Sign in to Google or Microsoft mail in a browser."),
        "key": ("keys:app", "Add, change, rotate and revoke assistants' keys."),
        "config": ("config:app", "Read, change and check the settings."),
        "service": ("service:app", "Install or remove the systemd unit."),
        "run": ("run:run", "Take jobs until stopped."),
    },
    "Check and look after the box": {
        "doctor": ("doctor:doctor", "Check the config, clock, sandbox, transports and disk."),
        "health": ("health:health", "Exit with 0 if the running runner is well."),
        "posture": ("posture:posture", "Say what this box allows, and why."),
        "workspace": ("workspace:app", "List and remove workspaces."),
        "inspect": ("inspect:app", "Look at the outbox, refusals and extension reviews."),
        "page": ("page:page", "Test paging, or list pages."),
        "backup": ("backup:backup", "Save the config, state and workspaces to a file."),
        "restore": ("backup:restore", "Bring back a box from a backup."),
        "recover": ("recover:recover", "Rebuild a damaged database."),
    },
    "Send jobs, and serve assistants": {
        "send": ("send:send", "Build a job, and print it or deliver it."),
        "status": ("follow:status", "Ask how a job is doing."),
        "query": ("follow:query", "Ask about a finished job's output."),
        "cancel": ("follow:cancel", "End a job, or keep it from starting."),
        "push": ("transfer:push", "Copy a folder into a workspace."),
        "pull": ("transfer:pull", "Copy a workspace into a folder."),
        "verify": ("verify:verify", "Open a reply and check its signature."),
        "prompt": ("prompt:prompt", "Print a text that teaches a chat assistant to use this box."),
        "mcp": ("mcp:mcp", "Serve this box to an assistant as MCP tools."),
        "agent": ("agent:app", "Run a resident assistant that you talk to by Telegram, by mail or here."),
        "gateway": ("gateway:app", "Serve the MCP tools over HTTP, to assistants on the web or a phone."),
    },
    "The Oracle and the watch": {
        "oracle": ("oracle:oracle", "Show the Oracle's accuracy, misses and lessons."),
        "search": ("ask:search", "Search the box's records."),
        "note": ("ask:note", "Add a note to the Oracle's memory."),
        "alerts": ("alerts:alerts", "List sensors' alerts."),
        "briefs": ("alerts:briefs", "List the Oracle's briefs about alerts."),
        "quarantine": ("quarantine:app", "List, show and release what the watch took."),
        "extension": ("extension:app", "Make an extension, and manage its sources."),
    },
}
COMMANDS = {name: entry for commands in GROUPS.values() for name, entry in commands.items()}
PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None, "pretty_exceptions_enable": False}


def load_command(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(":")
    target = getattr(import_module(f"homing_pigeon.cli.{module}"), attribute)
    holder = typer.Typer(**PLAIN)
    if isinstance(target, Subcommands):
        commands, target = target.commands, typer.Typer(help=target.help_text)
        for word, function in commands.items():
            target.command(word)(function)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
    else:
        holder.command(name)(target)
    _declare_for_typer(holder)
    return typer.main.get_group(holder).commands[name]


def _declare_for_typer(group: typer.Typer) -> None:
    """In every command of a group, replace our `Option` and `Argument` with typer's."""
    for inner in group.registered_groups:
        assert inner.typer_instance
        _declare_for_typer(inner.typer_instance)
    for command in filter(None, [group.registered_callback, *group.registered_commands]):
        hints = command.callback.__annotations__
        for name, hint in hints.items():
            match get_args(hint):
                case (kind, Option() as option):
                    hints[name] = Annotated[kind, typer.Option(*option.names, **option.details)]
                case (kind, Argument() as argument):
                    hints[name] = Annotated[kind, typer.Argument(**argument.details)]


class LazyGroup(TyperGroup):
    """The top-level commands. Each is a placeholder with a summary until it is chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: TyperCommand(name, short_help=summary) for name, (_, summary) in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, commands in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])


app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def pigeon(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Run an assistant's signed jobs in a sandbox on your own machine. Start with `pigeon demo` or `pigeon init`."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    """The `pigeon` script of an editable install that was made with 1.0.0 calls this, and not `entry.main`."""
    run_as_process(lambda: app(prog_name="pigeon"))
