"""`pigeon init`: ask a few questions or take flags, try the answers, and write the config."""

import os
import shlex
import shutil
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.atomic import write_atomically
from homing_pigeon.cli.asking import ask, at_a_terminal, confirm, read_secret, tell
from homing_pigeon.cli.mail_setup import (
    ClientIdOption,
    ClientSecretOption,
    DeviceCodeOption,
    MailSendOption,
    NoCheckOption,
    sign_in,
    try_mailbox,
)
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.config.file import config_path, write_config
from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.portable import PODMAN_ADVICE
from homing_pigeon.config.profiles import profile_names, read_profile
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.system import LINUX, SYSTEM_NAME, WINDOWS
from homing_pigeon.system.home import expand_home
from homing_pigeon.text import printable
from homing_pigeon.transports.email.providers import PROVIDERS, Provider, provider_for

DEFAULT_PROFILE = "hosted"
MOST_WORKERS = 4
BOARD_MODEL = Path("/proc/device-tree/model")

SANDBOXED = """
Wrote {path}, readable by you alone. The sandbox is on, the profile is {profile}, and {workers} jobs can run at once.

The file holds a new secret, `shared_secret`. Whoever has that secret can run any program on this machine, inside
the sandbox, and read what the profile lets out. Give it only to an assistant that you would trust at your keyboard.
"""

NO_SANDBOX = f"""
Wrote {{path}}, readable by you alone. The profile is {{profile}}, and {{workers}} jobs can run at once.

There is NO SANDBOX: a job can read, change and send away all that you can. So approval is on, and each job waits until
you have read it and run `pigeon approve`. Whoever has the file's new `shared_secret` can send jobs.
{PODMAN_ADVICE}
"""

NEXT_STEPS = """
Next:
  pigeon run{flag}
  pigeon send{flag} -c date      (in another terminal)
  pigeon connect{flag} claude-code      (or claude-desktop, codex, cursor, web, mail)"""


class FirstTransport(StrEnum):
    email = "email"
    file = "file"


def init(
    config: ConfigOption = None,
    mailbox: Annotated[str | None, typer.Option(metavar="ADDRESS", help="The address that jobs are mailed to.")] = None,
    password_file: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Its app password; - is standard input. Or set PIGEON_MAILBOX_PASSWORD."),
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"For a domain of your own: {', '.join(PROVIDERS)}.")
    ] = None,
    imap_host: Annotated[str | None, typer.Option(metavar="HOST", help="Default: the provider's.")] = None,
    imap_port: Annotated[int | None, typer.Option(metavar="PORT", min=1, max=65535, help="Default: 993.")] = None,
    smtp_host: Annotated[str | None, typer.Option(metavar="HOST", help="Default: the provider's.")] = None,
    smtp_port: Annotated[int | None, typer.Option(metavar="PORT", min=1, max=65535, help="Usually 587.")] = None,
    mail_send: MailSendOption = None,
    login: Annotated[bool, typer.Option("--login", help="Sign in with a browser, and store no password.")] = False,
    client_id: ClientIdOption = None,
    client_secret_file: ClientSecretOption = None,
    device_code: DeviceCodeOption = False,
    transport: Annotated[
        FirstTransport, typer.Option(help="file takes jobs from a folder, with no mailbox.")
    ] = FirstTransport.email,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{', '.join(profile_names())}. Default: {DEFAULT_PROFILE}.")
    ] = None,
    no_profile: Annotated[bool, typer.Option("--no-profile", help="Start from the plain defaults.")] = False,
    base_dir: Annotated[Path | None, typer.Option(metavar="PATH", help="The state folder.")] = None,
    no_sandbox: Annotated[
        bool,
        typer.Option("--no-sandbox", help="For Windows, macOS or BSD: run jobs as you, once approved."),
    ] = False,
    no_check: NoCheckOption = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing config, keeping a copy.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Set up this box: try the mailbox, make the secret, turn the sandbox on and write the config.

    It asks for whatever the flags leave out.
    """
    path = config_path(config)
    replacing = _may_replace(path, force=force)
    values: dict[str, Any] = _choose_profile(profile, no_profile=no_profile) | {"transports": [str(transport)]}
    no_sandbox = no_sandbox or _consents_to_no_sandbox()
    if base_dir:
        values["base_dir"] = str(expand_home(base_dir).absolute())
    if transport is FirstTransport.email:
        flags = {"imap_host": imap_host, "imap_port": imap_port, "smtp_host": smtp_host, "smtp_port": smtp_port}
        values |= {name: value for name, value in (flags | {"mail_send": mail_send}).items() if value}
        known = _locate_mailbox(values, mailbox, provider)
        password = read_secret(password_file) if password_file else os.environ.get("PIGEON_MAILBOX_PASSWORD")
        if login or client_id or device_code or _prefers_browser(values, known, password):
            values["oauth_provider"] = known.oauth if known else None
            values |= sign_in(values, client_id, client_secret_file, device_code=device_code)
        else:
            values["mailbox_password"] = password or _ask_password(known)
        if not no_check:
            _prove_mailbox(values, known)
    values["workers"] = min(max(os.cpu_count() or 1, 2), MOST_WORKERS)  # so that one long job holds up no other
    values |= {"shared_secret": new_secret(), "security": {"modes": {"confinement": "enforce"}}}
    values |= _without_sandbox() if no_sandbox else {}
    settings = parse_settings(values)
    if replacing:
        _keep_copy(path)
    write_config(path, values)
    fault = None if no_check or no_sandbox else _sandbox_fault(settings)
    if as_json:
        print_json({"config": path, "profile": settings.profile, "sandbox_fault": fault})
        return
    flag = f" --config {shlex.quote(str(path))}" if config else ""
    summary = (NO_SANDBOX if no_sandbox else SANDBOXED) + NEXT_STEPS
    print(
        printable(summary.format(path=path, profile=settings.profile or "none", workers=settings.workers, flag=flag)),
        flush=True,
    )
    if no_sandbox and WINDOWS:
        tell("\nThe Oracle's judge is off, whatever the profile says: it cannot read PowerShell.")
    if fault:
        tell(f"\nBefore `pigeon run` can start on this machine: {fault}")


def _consents_to_no_sandbox() -> bool:
    if LINUX or not at_a_terminal():
        return False
    tell(f"There is no sandbox on {SYSTEM_NAME}, so a job could do all that you can. {PODMAN_ADVICE}")
    return confirm("Run jobs here anyway, each once you approve it?", default=False)


def _without_sandbox() -> dict[str, Any]:
    values = {"security": {"modes": {"confinement": "off"}}, "allow_no_sandbox": True, "approval": "always"}
    shell = "pwsh" if shutil.which("pwsh") else "powershell"
    return values | ({"judge": "off", "default_interpreter": [shell]} if WINDOWS else {})


def _sandbox_fault(settings: Settings) -> str | None:
    if not LINUX:
        return (
            f"The sandbox needs Linux, so this config can only send jobs or deploy a runner. {PODMAN_ADVICE}"
            " To run jobs here with no sandbox, run `pigeon init --no-sandbox --force`."
        )
    from homing_pigeon.execution.trial import sandbox_fault

    return sandbox_fault(settings)


def _may_replace(path: Path, *, force: bool) -> bool:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Pass --config {shlex.quote(str(path / 'config.json'))}")
    if path.exists() and not (force or confirm(f"{path} exists. Replace it, and its secret?", default=False)):
        raise UsageError(f"{path} exists, and was left alone. Pass --force to replace it, or another --config.")
    return path.exists()


def _keep_copy(path: Path) -> None:
    copy = path.with_name(f"{path.name}.{time.time_ns() // 1_000_000}.old")
    write_atomically(copy, path.read_bytes(), replace=False)
    tell(f"The earlier config, with its secret, is kept as {copy}")


def _choose_profile(name: str | None, *, no_profile: bool) -> dict[str, Any]:
    if no_profile:
        if name:
            raise UsageError("Pass --profile or --no-profile, not both.")
        return {"profile": ""}
    if not name and BOARD_MODEL.exists() and b"Raspberry Pi" in BOARD_MODEL.read_bytes():
        tell("This is a Raspberry Pi, where a local model is slow. The Oracle also works without one.")
        if confirm("Run the Oracle without a model?", default=True):
            return {"profile": DEFAULT_PROFILE, "oracle_mode": "deterministic"}
    name = (name or DEFAULT_PROFILE).strip().lower()
    read_profile(name)
    return {"profile": name}


def _locate_mailbox(values: dict[str, Any], address: str | None, provider: str | None) -> Provider | None:
    """Add the address and its servers to `values`."""
    if not address and at_a_terminal():
        tell("Jobs arrive by email. Give the box a mailbox of its own, not your personal one.")
    address = (address or os.environ.get("PIGEON_MAILBOX_USER") or "").strip()
    address = address or ask("The mailbox's address", "--mailbox, or --transport file", valid=is_address)
    if not is_address(address):
        raise UsageError("--mailbox takes one plain address, such as box@example.org.")
    known = PROVIDERS.get(provider.strip().lower()) if provider else provider_for(address, values.get("imap_host"))
    if provider and not known:
        raise UsageError(f"--provider takes one of {', '.join(PROVIDERS)}. For any other, pass --imap-host.")
    values["mailbox_user"] = address
    if not (known or "imap_host" in values):
        _ask_server(values, "imap", 993)
        known = provider_for(address, values["imap_host"])
    if known:
        tell(f"The mailbox is at {known.name}.")
        for name in ("imap_host", "smtp_host", "smtp_port"):
            values.setdefault(name, getattr(known, name))
    elif "smtp_host" not in values and values.get("mail_send", "smtp") == "smtp":
        _ask_server(values, "smtp", 587)
    return known


def _ask_server(values: dict[str, Any], kind: str, usual_port: int) -> None:
    values[f"{kind}_host"] = ask(f"The {kind.upper()} server", f"--{kind}-host or --provider")
    if f"{kind}_port" not in values:
        port = ask("Its port", f"--{kind}-port", default=str(usual_port), valid=str.isdecimal)
        values[f"{kind}_port"] = int(port)


def _prefers_browser(values: dict[str, Any], known: Provider | None, password: str | None) -> bool:
    if values.get("mail_send") in ("gmail", "graph"):
        return True
    if not (known and known.oauth):
        return False
    if known.password_help is None:
        tell(f"{known.name} takes no passwords, so you will sign in with a browser.")
        return True
    return not password and confirm("Sign in with a browser, in place of an app password?", default=False)


def _ask_password(known: Provider | None) -> str:
    if known and known.password_help:
        tell(known.password_help)
    return ask("The mailbox's app password", "--password-file, or set PIGEON_MAILBOX_PASSWORD", hidden=True)


def _prove_mailbox(values: dict[str, Any], known: Provider | None) -> None:
    from homing_pigeon.transports.email.errors import SignInRefused

    while True:
        try:
            return try_mailbox(values)
        except Unavailable as error:
            tell(str(error))
            mistyped = isinstance(error, SignInRefused) and "mailbox_password" in values
            if mistyped and confirm("Type the password again?", default=True):
                values["mailbox_password"] = _ask_password(known)
            elif confirm("Save the config anyway?", default=False):
                return None
            else:
                raise Unavailable("Nothing was written. To save these settings untried, pass --no-check.") from None
