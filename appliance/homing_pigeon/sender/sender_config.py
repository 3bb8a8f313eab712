"""Build the config that a sender is given, and describe in plain words what its key may do."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from homing_pigeon.config.settings import MailSettings, Settings, TransportSettings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.policy import KeyPolicy

_OWNERS_OWN = {"trusted_senders", "require_trusted_sender", "mail_authserv_id", "mailbox_login_holders"}
_SECTIONS = {"file": "transport_file", "nats": "transport_nats", "dtls": "transport_dtls", "queues": "transport_queues"}


def client_config(settings: Settings, key: Key, mailbox: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The config of a sender that holds `key`: that key, and the settings that reach the box.

    `mailbox` holds the mail settings that the sender signs in with; without it, email is left out. A sender with a
    mailbox of its own gets no other transport, and so no login of the box.
    """
    if mailbox and "box_address" in mailbox:
        transports = ["email"]
    else:
        transports = [name for name in settings.transports if mailbox or name != "email"]
    if not transports:
        raise UsageError("This box takes jobs only by mail. Give the sender a mailbox, or add another transport.")
    unused = {section for name, section in _SECTIONS.items() if name not in transports}
    names = {*TransportSettings.model_fields, "max_job_bytes", "extensions_dir"} - unused
    config = _revealed(settings.model_dump(include=names, exclude_defaults=True)) | dict(mailbox or {})
    config |= {"transports": transports, "base_dir": settings.base_dir, "additional_secrets": {key.name: key.secret}}
    if settings.runner_id:
        config |= {
            "runner_id": settings.runner_id,
            "security": {"modes": {"audience": settings.security.modes.audience}},
        }
    return dict(to_jsonable_python(config))


def box_login(settings: Settings) -> dict[str, Any] | None:
    """The box's own mail settings, for `client_config`. Whoever gets them must go into `mailbox_login_holders`."""
    if "email" not in settings.transports:
        return None
    names = set(MailSettings.model_fields) - _OWNERS_OWN
    return dict(_revealed(settings.model_dump(include=names, exclude_defaults=True)))


def what_it_allows(settings: Settings, key: Key) -> Iterator[str]:
    try:
        policy = settings.policy_for(key)
    except Rejection as rejection:
        yield f"Nothing: {rejection}."
        return
    if settings.sandboxed:
        network = _network(settings, policy)
        yield f"Jobs run in a sandbox with {network}. They can write to their folder, /tmp and $HOME, and have no root."
    else:
        yield "Jobs run as the owner's user with no sandbox, so take care."
    longest = min(filter(None, (settings.max_timeout_sec, policy.max_timeout_sec)))
    yield (
        f"The default interpreter is {' '.join(settings.interpreter)}. timeout_sec is"
        f" {min(settings.default_timeout_sec, longest):g} by default and {longest:g} at most."
    )
    yield (
        f"Results show the `{settings.view_ceiling(key)}` view at most, {settings.max_output_bytes} bytes of each"
        f" stream. A sealed message may be {settings.max_job_bytes} bytes."
    )
    if (approval := policy.approval or settings.approval) != "off":
        which = "Every job" if approval == "always" else "A job that looks destructive"
        yield f"{which} waits for the owner's approval."
    for name, folder in settings.folders.items():
        if policy.allows_workspace(name):
            writable = "where changes wait for the owner's review" if folder.review else "writable"
            yield f"The workspace `{name}` is the owner's own folder, {writable if folder.writable else 'read-only'}."
    for name, recipe in settings.recipes.items():
        if policy.allows_recipe(name):
            args = f"args matching `{recipe.args_pattern}`" if recipe.args_pattern else "no args"
            yield f"The recipe `{name}` takes {args}. {recipe.description}".strip()
    if policy.may_ask:
        yield "To reach a refused host, ask the owner: a job of kind `request_access`, with `hosts` and a `reason`."
    for name, secret in settings.secrets_of(key).items():
        yield f"${name} stands for a secret. Put it in an HTTPS header or password for {', '.join(secret.hosts)}."
    described = {"allow_dangerous_env", "allowed_hosts", "may_ask", "allowed_secrets"}
    if rules := policy.model_dump_json(exclude_defaults=True, exclude=described).strip("{}"):
        yield f"This key is held to: {rules}"


def _network(settings: Settings, policy: KeyPolicy) -> str:
    sandbox = settings.security.confinement
    if sandbox.network == "open":
        return "an open network"
    if hosts := [*sandbox.allowed_hosts, *policy.allowed_hosts]:
        return f"HTTP(S) to {', '.join(hosts)} only"
    return "no network"


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _revealed(member) for name, member in value.items()}
    return value.get_secret_value() if isinstance(value, SecretStr) else value
