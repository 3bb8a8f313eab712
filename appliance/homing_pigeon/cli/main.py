"""The table of commands, and the one place where errors become exit codes."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from homing_pigeon import __version__
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import printable, spell_out_what_the_locale_lacks

# name: (module and attribute, summary). The attribute is a function or a Typer of subcommands.
# A command's module is imported only when it is chosen, which keeps the start quick and the runner small.
COMMANDS = {
    "demo": ("demo:demo", "Send a job through a private mail server, showing each hop."),
    "init": ("init:init", "Set up this box: mailbox, secret and sandbox."),
    "login": ("login:login", "Sign in to Google or Microsoft mail in a browser."),
    "doctor": ("doctor:doctor", "Check the config, clock, sandbox, transports and disk."),
    "run": ("run:run", "Take jobs until stopped."),
    "service": ("service:app", "Install or remove the systemd unit."),
    "health": ("health:health", "Exit with 0 if the running runner is well."),
    "posture": ("posture:posture", "Say what this box allows, and why."),
    "recover": ("recover:recover", "Rebuild a damaged database."),
    "send": ("send:send", "Build a job, and print it or deliver it."),
    "verify": ("verify:verify", "Open a reply and check its signature."),
    "query": ("follow:query", "Ask about a finished job's output."),
    "status": ("follow:status", "Ask how a job is doing."),
    "cancel": ("follow:cancel", "End a job, or keep it from starting."),
    "prompt": ("prompt:prompt", "Print a text that teaches a chat assistant to use this box."),
    "mcp": ("mcp:mcp", "Serve this box to an assistant as MCP tools."),
    "gateway": ("gateway:app", "Serve the MCP tools over HTTP, to assistants on the web or a phone."),
    "key": ("keys:app", "Add, list and revoke assistants' keys."),
    "jobs": ("jobs:jobs", "List what ran and what was refused."),
    "show": ("jobs:show", "Show one job with its whole output."),
    "inspect": ("inspect:app", "Look at the outbox, refusals and extension reviews."),
    "workspace": ("workspace:app", "List and remove workspaces."),
    "approve": ("approval:approve", "Let a held job run."),
    "deny": ("approval:deny", "Reject a held job."),
    "pause": ("approval:pause", "End running jobs and refuse new ones."),
    "resume": ("approval:resume", "Take jobs again."),
    "oracle": ("oracle:oracle", "Show the Oracle's accuracy, misses and lessons."),
    "ask": ("ask:ask", "Ask the Oracle about this box."),
    "search": ("ask:search", "Search the box's records."),
    "note": ("ask:note", "Add a note to the Oracle's memory."),
    "quarantine": ("quarantine:app", "List, show and release what the watch took."),
    "alerts": ("alerts:alerts", "List sensors' alerts."),
    "briefs": ("alerts:briefs", "List the Oracle's briefs about alerts."),
    "extension": ("extension:app", "Make an extension, and manage its sources."),
    "page": ("page:page", "Test paging, or list pages."),
}
_START_GC_THRESHOLD = 200_000
PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None, "pretty_exceptions_enable": False}


def load_command(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(":")
    target = getattr(import_module(f"homing_pigeon.cli.{module}"), attribute)
    holder = typer.Typer(**PLAIN)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
    else:
        holder.command(name)(target)
    return typer.main.get_group(holder).commands[name]


class LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: TyperCommand(name, short_help=summary) for name, (_, summary) in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=LazyGroup, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]}, **PLAIN
)


@app.callback(invoke_without_command=True)
def pigeon(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Run an assistant's signed jobs in a sandbox on your own machine. Start with `pigeon demo` or `pigeon init`."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    # A start is mostly imports. Collecting garbage among them, at the exit too, and searching every installed package
    # for pydantic's plug-ins took a quarter of it.
    gc.set_threshold(_START_GC_THRESHOLD)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    spell_out_what_the_locale_lacks()
    try:
        app(prog_name="pigeon")
    except PigeonError as error:
        print(f"pigeon: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        print(f"pigeon: {printable(place)}{error.strerror or error}", file=sys.stderr)
        sys.exit(1)
