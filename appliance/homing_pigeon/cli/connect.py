"""`pigeon connect`: give one assistant a key and a way to this box, and try it."""

import shlex
import sys
from dataclasses import replace
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.asking import ask, at_a_terminal, confirm, tell
from homing_pigeon.cli.connect_hosts import HostConfig, host_config
from homing_pigeon.cli.connect_setup import (
    FolderAccess,
    Offer,
    choose_key,
    plan_offer,
    sender_file,
    withdraw,
    write_settings,
)
from homing_pigeon.cli.connect_trial import await_settings, try_by_mail, try_by_mcp
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.cli.prompt import prompt
from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.key_powers import powers_of
from homing_pigeon.control.operations.box import status
from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from homing_pigeon.gateway.addresses import public_origin
from homing_pigeon.gateway.pairing import LIFETIME_SEC, new_pairing_code
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.protocol.keys import Key
from homing_pigeon.sender.sender_config import client_config
from homing_pigeon.system.home import expand_home
from homing_pigeon.text import printable

GATEWAY_PORT = 8787

WEB_STEPS = """\
1. Start the gateway, and keep it running:
     {command}
2. {exposing}
3. In the settings of Claude or ChatGPT, add a custom connector with this address, and sign in with OAuth:
     {origin}/mcp
4. The sign-in page asks for a pairing code. This one works once, for {minutes} minutes; `{pair}` makes another.
{code}"""

FolderOption = Annotated[Path | None, typer.Option(metavar="PATH", help="Offer this folder, to this key only.")]
AccessOption = Annotated[
    FolderAccess | None,
    typer.Option(case_sensitive=False, help="Default: review, under which the folder changes only when you apply."),
]
HostOption = Annotated[
    list[str] | None, typer.Option("--host", metavar="HOST", help="Let its jobs reach this host. Repeatable.")
]
ViewOption = Annotated[str | None, typer.Option("--view", metavar="VIEW", help="Its widest view. Default: the box's.")]


class AssistantName(StrEnum):
    claude_code = "claude-code"
    claude_desktop = "claude-desktop"
    codex = "codex"
    cursor = "cursor"
    web = "web"
    mail = "mail"


def connect(
    assistant: Annotated[AssistantName, typer.Argument(case_sensitive=False, metavar="ASSISTANT")],
    folder: FolderOption = None,
    access: AccessOption = None,
    hide: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Hide this path of the folder, such as .env. Repeatable.")
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Call the folder this. Default: its name.")
    ] = None,
    host: HostOption = None,
    view: ViewOption = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The key's. Default: ASSISTANT.")] = None,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="For web: the gateway's public address.")] = "",
    state_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="For web: the gateway's state folder.")] = None,
    address: Annotated[
        str, typer.Option("--address", metavar="ADDRESS", help="For mail: where the assistant reads replies.")
    ] = "",
    only_print: Annotated[bool, typer.Option("--print", help="Show the assistant's entry, and write none.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Ask nothing, and replace an entry of the same name.")] = False,
    config: ConfigOption = None,
) -> None:
    """Connect claude-code, claude-desktop, codex, cursor, web or mail to the running box.

    It makes a key, tries it with a real job, and sets up the assistant's side, which gets no login of the box.
    Run it again to add a folder or a host to the same key.
    """
    by_mail, loaded, box = assistant is AssistantName.mail, load(config), ControlClient(config)
    _check_flags(assistant, for_folder=bool(access or hide or workspace) and not folder, for_web=bool(url or state_dir))
    check_ready(box, loaded, by_mail=by_mail)
    key = choose_key(loaded.settings, (name or assistant).strip(), readable=by_mail)
    offer = plan_offer(loaded.settings, folder, workspace, access, hide or ()) if folder else None
    rules = {rule: value for rule, value in (("allowed_hosts", host), ("max_result_view", view)) if value}
    rules |= _mail_rules(loaded.settings, address, yes=yes) if by_mail else {}
    origin = public_origin(url, "127.0.0.1", GATEWAY_PORT)

    file = sender_file(loaded.settings, key.name)
    command = mcp_command(file)
    target, entry = host_config(assistant), "homing-pigeon" + ("" if key.name == assistant else f"-{key.name}")
    if target and not only_print:
        _agree_on_entry(target, entry, command, yes=yes)

    write_settings(loaded, key, rules, offer, local=not by_mail)
    try_key(box, loaded, key, offer, None if by_mail else command)
    if by_mail:
        tell("\nPaste this text into the assistant's chat, or its instructions:\n")
        prompt(config, key.name, with_secret=True)
    elif target is None:
        _print_web_steps(file, origin, state_dir)
    elif only_print:
        tell(f"\nAdd this to {target.path}:")
        print(target.render(entry, command))
    else:
        target.write(entry, command)
        tell(f"\nWrote the entry to {target.path}. Start {target.title} anew, and ask it to call box_info.")


def mcp_command(sender_config: Path) -> list[str]:
    # -P keeps the host's working folder, which may be a project that jobs write to, off the import path.
    return [sys.executable, "-P", "-m", "homing_pigeon", "mcp", "--config", str(sender_config)]


def _check_flags(assistant: AssistantName, *, for_folder: bool, for_web: bool) -> None:
    if for_folder:
        raise UsageError("--access, --hide and --workspace describe a folder. Pass --folder PATH too.")
    if for_web and assistant is not AssistantName.web:
        raise UsageError("--url and --state-dir are for `pigeon connect web`.")


def check_ready(box: ControlClient, loaded: Loaded, *, by_mail: bool) -> None:
    if not (by_mail or all(map(find_spec, ("mcp", "tomlkit")))):
        raise Unavailable("`pigeon connect` needs the mcp extra. In a checkout: pip install '.[mcp]'")
    now = box.call(status)
    if not now.running:
        raise Unavailable("The box is not running, so nothing was changed. Start it with `pigeon run`.")
    if now.config_file.resolve() != loaded.path.resolve():
        raise UsageError(f"The box runs on another config. Pass --config {shlex.quote(str(now.config_file))}")
    if now.paused:
        raise Unavailable("The box is paused, so nothing was changed. Run `pigeon resume` first.")


def _mail_rules(settings: Settings, address: str, *, yes: bool) -> dict[str, Any]:
    if "email" not in settings.transports:
        raise UsageError("This box reads no mail. Give it a mailbox and add `email` to its transports.")
    if not address and at_a_terminal() and not yes:
        address = ask("The address at which the assistant reads mail", "--address", valid=is_address)
    if address and settings.mail_send == "append":
        raise UsageError(f"No reply could reach {address} while the box's mail_send is append. Change that first.")
    return {"readable": True} | ({"notify": address.strip()} if address else {})


def _agree_on_entry(target: HostConfig, entry: str, command: list[str], *, yes: bool) -> None:
    """Show the entry before anything is changed. With no terminal, only replacing another entry needs --yes."""
    replacing = target.has_other(entry, command)
    tell(f"This entry goes into {target.path}:")
    print(target.render(entry, command), flush=True)
    if replacing and not (yes or confirm(f"Replace the other server that is called {entry} there?", default=False)):
        raise UsageError(f"Another server is called {entry} there, and nothing was changed. Pass --name or --yes.")
    if not (replacing or yes) and at_a_terminal() and not confirm("Go on?", default=True):
        raise UsageError("Nothing was changed.")


def try_key(box: ControlClient, loaded: Loaded, key: Key, offer: Offer | None, command: list[str] | None) -> None:
    """Try the key as the config now has it, by MCP or else by mail, and say what it may do."""
    settings, workspace = load(loaded.path).settings, offer.name if offer else None
    try:
        await_settings(box, "file" if command else "email")
        if command:
            # Only the folder transport, since the others' settings hold the box's logins.
            local = client_config(settings.replacing({"transports": ["file"]}), key)
            write_config(sender_file(settings, key.name), local)
        outcome = try_by_mcp(command, workspace) if command else try_by_mail(settings, key.name, workspace)
    except PigeonError:
        if offer and offer.entry:
            withdraw(loaded, offer)
        tell(f"The assistant was not set up. The key {key.name} stays for the next try, and no new folder is offered.")
        raise
    tell(f"\nThe key {key.name} is in force, until `pigeon key revoke {key.name}`.")
    for power in powers_of(key, settings):
        tell(f"- {power.topic}: {power.text}")
    if settings.policy_for(key).may_ask:
        tell(
            "When it asks for a host, you decide with `pigeon approve`. To stop it asking:"
            f" pigeon config set key_policies.{key.name}.may_ask false"
        )
    if command and "file" not in loaded.settings.transports:
        tell(
            "The box now also takes signed jobs from a folder in its state, so the assistant needs none of its logins."
        )
    if offer and settings.folders[offer.name].review:
        tell(f"{offer.path} changes only when you run `pigeon workspace apply {offer.name}`.")
    if offer and settings.sandboxed:
        from homing_pigeon.execution.folder_checks import check_folders  # which only Linux can import

        alone = settings.replacing({"folders": {offer.name: settings.folders[offer.name]}})
        for warning in check_folders(replace(loaded, settings=alone)).warnings:
            tell(warning)
    tell(outcome)


def _print_web_steps(file: Path, origin: str, state_dir: Path | None) -> None:
    state = ["--state-dir", str(expand_home(state_dir).absolute())] if state_dir else []
    exposing = f"Have your tunnel or proxy pass {origin} to http://127.0.0.1:{GATEWAY_PORT}."
    if not origin.startswith("https:"):
        exposing = (
            f"Only this machine can reach {origin}. For Claude or ChatGPT, put an HTTPS tunnel or proxy in front of it,"
            " and use its address as --url and below."
        )
    steps = WEB_STEPS.format(
        command=shlex.join(["pigeon", "gateway", "run", "--config", str(file), "--url", origin, *state]),
        exposing=exposing,
        origin=origin,
        minutes=LIFETIME_SEC // 60,
        pair=shlex.join(["pigeon", "gateway", "pair", *state]),
        code=new_pairing_code(state_dir),
    )
    print(f"\n{printable(steps)}")
