"""What `init` and `login` share: signing in with a browser, and trying the mailbox before anything is saved."""

import tempfile
import webbrowser
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from homing_pigeon.cli.asking import ask, read_secret, tell
from homing_pigeon.config.faults import shape_faults
from homing_pigeon.config.settings import MailSettings, Settings
from homing_pigeon.errors import ConfigError


class MailSend(StrEnum):
    smtp = "smtp"
    append = "append"
    gmail = "gmail"
    graph = "graph"


MailSendOption = Annotated[
    MailSend | None,
    typer.Option(case_sensitive=False, help="How replies leave. All but smtp work where it is blocked."),
]
ClientIdOption = Annotated[str | None, typer.Option(metavar="ID", help="Your OAuth app's id: see docs/email.md.")]
ClientSecretOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="A file with the app's secret (Google only). - is standard input.")
]
DeviceCodeOption = Annotated[
    bool, typer.Option("--device-code", help="Sign in on another device, with a code (Microsoft only).")
]
NoCheckOption = Annotated[bool, typer.Option("--no-check", help="Save without trying anything first.")]


def mail_settings(values: Mapping[str, Any]) -> Settings:
    """The mail settings alone, which may be all that there is so far."""
    try:
        return Settings.model_validate({name: values[name] for name in MailSettings.model_fields if name in values})
    except ValidationError as invalid:
        raise ConfigError("\n  - ".join(["The mail settings cannot be used:", *shape_faults(invalid)])) from None


def sign_in(
    values: Mapping[str, Any], client_id: str | None, client_secret_file: Path | None, *, device_code: bool
) -> dict[str, Any]:
    """The settings that a browser sign-in adds to `values`."""
    from homing_pigeon.transports.email import signin
    from homing_pigeon.transports.email.account import Account
    from homing_pigeon.transports.email.oauth import service_for

    known = mail_settings(values)
    service = service_for(known)
    added = {"auth": "oauth", "oauth_provider": service.name}
    if not (client_id or known.oauth_client_id):
        tell(f"Signing in needs an app of your own at {service.name.title()}. docs/email.md shows how to make one.")
    added["oauth_client_id"] = client_id or known.oauth_client_id or ask("The app's client id", "--client-id")
    if client_secret_file:
        added["oauth_client_secret"] = read_secret(client_secret_file)
    elif service.name == "google" and not known.oauth_client_secret:
        added["oauth_client_secret"] = ask("The app's client secret", "--client-secret-file", hidden=True)
    settings = mail_settings({**values, **added, "oauth_refresh_token": "to come"})
    Account(settings)  # settings that cannot work are refused before the owner goes to any trouble
    for scope in signin.scopes_to_grant(settings):
        if device_code or (service.device_url and not _has_browser()):
            added["oauth_refresh_token"] = signin.device_sign_in(settings, scope, _show_code)
        else:
            added["oauth_refresh_token"] = signin.browser_sign_in(settings, scope, _open_page)
    if service.name == "google":
        tell("While your app is in Testing, Google ends this sign-in after seven days. Publish the app to keep it.")
    return added


def try_mailbox(values: dict[str, Any]) -> None:
    """Raises TransportError. If the provider replaces the refresh token meanwhile, `values` gets the new one."""
    from homing_pigeon.transports.email.account import Account
    from homing_pigeon.transports.email.transport import check_mailbox

    tell("Trying the mailbox...")
    with tempfile.TemporaryDirectory() as scratch:
        account = Account(mail_settings(values).replacing({"base_dir": Path(scratch)}))
        try:
            tell(f"It works: the box {check_mailbox(account)}.")
        finally:
            if account.tokens:
                values["oauth_refresh_token"] = account.tokens.refresh_token.read()


def _has_browser() -> bool:
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def _open_page(url: str, port: int) -> None:
    tell(f"Sign in on this page:\n\n  {url}\n")
    if not webbrowser.open(url):
        tell(f"If your browser is on another machine, first run this there: ssh -N -L {port}:127.0.0.1:{port} THIS_BOX")


def _show_code(url: str, code: str) -> None:
    tell(f"On any device, open {url} and enter the code {code}")
