"""Describe what is wrong with a config. Each fault names the key, and the nearest valid key or the allowed values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from homing_pigeon.config.portable import portable_faults
from homing_pigeon.config.secrets import weakness
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.keys import DEFAULT_KEY
from homing_pigeon.text import nearest

_HOW_TO_SUPPLY = "run `pigeon init`, or supply {0} in the config, as PIGEON_{1} or in a file named by PIGEON_{1}_FILE"
_HOST = re.compile(r"(\*\.)?[a-z0-9_.-]+(:\d{1,5})?|\[[0-9a-f:.]+\](:\d{1,5})?|[0-9a-f:.]+(/\d{1,3})?", re.I)


def shape_faults(invalid: ValidationError, root: type[BaseModel] = Settings) -> Iterator[str]:
    for fault in invalid.errors():
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] != "extra_forbidden":
            yield f"{key}: {fault['msg'].removeprefix('Value error, ')}"
            continue
        siblings = list(_section_at(root, fault["loc"][:-1]).model_fields)
        (near,) = nearest(str(fault["loc"][-1]).strip().lower(), siblings, 0)
        yield f"{key}: not a setting; the nearest is {near}"


def secret_faults(values: Mapping[str, Any]) -> Iterator[str]:
    """Reads the raw values, so that a weak secret is reported together with faults of shape."""
    additional = values.get("additional_secrets")
    secrets = {f"additional_secrets.{k}": v for k, v in additional.items()} if isinstance(additional, dict) else {}
    if values.get("shared_secret"):
        secrets["shared_secret"] = values["shared_secret"]
    elif not secrets:
        yield "shared_secret: missing; " + _HOW_TO_SUPPLY.format("shared_secret", "SHARED_SECRET")
    seen: dict[str, str] = {}
    for key, value in secrets.items():
        secret = str(value).strip()
        if why := weakness(secret):
            yield f"{key}: it {why}; make one with `openssl rand -hex 32`"
        elif seen.setdefault(secret, key) != key:
            yield f"{key}: the same secret as {seen[secret]}; each key needs its own"
    if {f"additional_secrets.{DEFAULT_KEY}", "additional_secrets."} & set(secrets):
        yield f"additional_secrets: the name {DEFAULT_KEY!r} and the empty name belong to shared_secret; pick another"


def mail_faults(values: Mapping[str, Any]) -> Iterator[str]:
    transports = values.get("transports", ["email"])
    if isinstance(transports, list) and "email" in (str(name).strip().lower() for name in transports):
        oauth = str(values.get("auth")).strip().lower() == "oauth"
        if not values.get("mailbox_user"):
            yield "mailbox_user: missing; run `pigeon init`, or supply it in the config or as PIGEON_MAILBOX_USER"
        if not oauth and not values.get("mailbox_password"):
            yield "mailbox_password: missing; " + _HOW_TO_SUPPLY.format("mailbox_password", "MAILBOX_PASSWORD")


def meaning_faults(settings: Settings) -> Iterator[str]:
    """The faults of settings that are each valid, but contradict one another."""
    yield from _key_faults(settings)
    if settings.security.modes.audience != "off" and not settings.runner_id:
        yield "runner_id: missing, and security.modes.audience needs it"
    if settings.transport_nats.fleet and not settings.runner_id:
        yield "runner_id: missing, and each runner of a fleet needs its own"
    if (settings.require_trusted_sender or settings.chat.by_mail) and not settings.trusted_senders:
        yield "trusted_senders: empty, so no mail would be accepted; list your address"
    if settings.chat.proposals and not settings.keyring.find(settings.chat.proposals):
        yield f"chat.proposals: there is no key {settings.chat.proposals}; make it with `pigeon key add`"
    for name, policy in settings.key_policies.items():
        if policy.notify and settings.mail_send == "append":
            yield f"key_policies.{name}.notify: no notice could reach it while mail_send is append; change one of them"
    yield from _job_secret_faults(settings)
    yield from approval_faults(settings)
    yield from sandbox_faults(settings)


def approval_faults(settings: Settings) -> Iterator[str]:
    approvals = [settings.approval, *(policy.approval for policy in settings.key_policies.values())]
    if "flagged" in approvals and settings.judge == "off":
        yield "approval: `flagged` holds what the judge objects to, but judge is off; set judge to advisory"


def sandbox_faults(settings: Settings) -> Iterator[str]:
    hosts = [*settings.security.confinement.allowed_hosts]
    hosts += [host for policy in settings.key_policies.values() for host in policy.allowed_hosts]
    for host in [*hosts, *settings.allowed_download_hosts]:
        if not _HOST.fullmatch(host.strip()):
            yield f"allowed hosts: {host!r} is not `host`, `host:port`, `*.domain` or a network; give no URL"
    if faults := list(portable_faults(settings)):
        yield from faults  # the advice below, to turn the sandbox on, would not help
        return
    has_proxy = settings.sandboxed and settings.security.confinement.network != "open"
    if not has_proxy and any(policy.allowed_secrets for policy in settings.key_policies.values()):
        yield (
            "allowed_secrets: only the sandbox's proxy can fill them in; set security.modes.confinement to enforce,"
            " and security.confinement.network to none"
        )
    if not settings.sandboxed:
        if hosts:
            yield "allowed_hosts: only the sandbox can enforce it; set security.modes.confinement to enforce"
        for name, folder in settings.folders.items():
            if folder.hidden or not folder.writable:
                yield f"folders.{name}: only the sandbox can guard it; set security.modes.confinement to enforce"


def _job_secret_faults(settings: Settings) -> Iterator[str]:
    for key, policy in settings.key_policies.items():
        for name in policy.allowed_secrets:
            if name not in settings.job_secrets:
                known = ", ".join(settings.job_secrets) or "none"
                yield f"key_policies.{key}.allowed_secrets: there is no job_secrets.{name}; the names are: {known}"
            elif not settings.job_secrets[name].hosts:
                yield f"job_secrets.{name}.hosts: empty, so the key {key} could not use it; list the hosts that get it"


def _key_faults(settings: Settings) -> Iterator[str]:
    keys = settings.keyring
    governed = [keys.find(name) for name in settings.key_policies]
    for name, key in zip(settings.key_policies, governed, strict=True):
        if key is None:
            yield f"key_policies.{name}: no such key; the keys are {', '.join(known.name for known in keys)}"
        elif governed.count(key) > 1:
            yield f"key_policies.{name}: the key {key.name} has two policies; keep one"
    bound = [keys.find(sensor.key_id) for sensor in settings.sensors.values() if sensor.enabled]
    for name, sensor in settings.sensors.items():
        key = keys.find(sensor.key_id)
        if (key and key.name == DEFAULT_KEY) or (sensor.enabled and (key is None or bound.count(key) > 1)):
            yield f"sensors.{name}.key_id: name a key in additional_secrets that nothing else uses"


def _section_at(section: type[BaseModel], location: tuple[int | str, ...]) -> type[BaseModel]:
    parts = iter(location)
    for part in parts:
        annotation: Any = section.model_fields[str(part)].annotation
        if type(None) in get_args(annotation):  # a section that may be unset
            annotation = get_args(annotation)[0]
        elif get_args(annotation):  # a mapping from names to sections
            annotation = get_args(annotation)[1]
            next(parts)
        section = annotation
    return section
