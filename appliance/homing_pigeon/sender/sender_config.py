"""What an assistant is given: a config of its own, and what its key may do, in plain words."""

from collections.abc import Iterator
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from homing_pigeon.config.settings import MailSettings, Settings, TransportSettings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.keys import Key

_OWNERS_OWN = ("trusted_senders", "require_trusted_sender", "mail_authserv_id")


def client_config(settings: Settings, key: Key) -> dict[str, Any]:
    """One key, and the way to the box."""
    names = {*TransportSettings.model_fields, *(MailSettings.model_fields if "email" in settings.transports else ())}
    names = (names | {"max_job_bytes", "extensions_dir"}) - set(_OWNERS_OWN)
    config = _revealed(settings.model_dump(include=names, exclude_defaults=True))
    config |= {"base_dir": settings.base_dir, "additional_secrets": {key.name: key.secret}}
    if settings.runner_id:
        config |= {
            "runner_id": settings.runner_id,
            "security": {"modes": {"audience": settings.security.modes.audience}},
        }
    return dict(to_jsonable_python(config))


def what_it_allows(settings: Settings, key: Key) -> Iterator[str]:
    try:
        policy = settings.policy_for(key)
    except Rejection as rejection:
        yield f"Nothing: {rejection}."
        return
    limits = settings.security.confinement
    if settings.sandboxed:
        hosts = ", ".join([*limits.allowed_hosts, *policy.allowed_hosts])
        network = (
            "an open network" if limits.network == "open" else f"HTTP(S) to {hosts} only" if hosts else "no network"
        )
        yield f"Jobs run in a sandbox with {network}. They can write to their folder, /tmp and $HOME, and have no root."
    else:
        yield "Jobs run as the owner's user with no sandbox, so take care."
    longest = min(filter(None, (settings.max_timeout_sec, policy.max_timeout_sec)))
    yield (
        f"The default interpreter is {' '.join(settings.interpreter)}. timeout_sec is"
        f" {min(settings.default_timeout_sec, longest):g} by default and {longest:g} at most."
    )
    yield (
        f"Results show the `{settings.max_result_view}` view at most, {settings.max_output_bytes} bytes of each stream."
        f" A sealed message may be {settings.max_job_bytes} bytes."
    )
    if (approval := policy.approval or settings.approval) != "off":
        which = "Every job" if approval == "always" else "A job that looks destructive"
        yield f"{which} waits for the owner's approval."
    for name, folder in settings.folders.items():
        if policy.allows_workspace(name):
            yield f"The workspace `{name}` is the owner's own folder, {'writable' if folder.writable else 'read-only'}."
    for name, recipe in settings.recipes.items():
        if policy.allows_recipe(name):
            args = f"args matching `{recipe.args_pattern}`" if recipe.args_pattern else "no args"
            yield f"The recipe `{name}` takes {args}. {recipe.description}".strip()
    if rules := policy.model_dump_json(exclude_defaults=True, exclude={"allow_dangerous_env", "allowed_hosts"}).strip(
        "{}"
    ):
        yield f"This key is held to: {rules}"


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _revealed(member) for name, member in value.items()}
    return value.get_secret_value() if isinstance(value, SecretStr) else value
