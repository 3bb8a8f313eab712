"""What the settings allow, in plain words. It quotes no secret, and no URL, since one may hold a password."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from homing_pigeon.config.logins import mailbox_warning, plain_text_warnings, shared_logins
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.keys import DEFAULT_KEY, Key


class Statement(NamedTuple):
    text: str
    settings: tuple[str, ...]  # the dotted keys that make it so


REACH = "What a job can touch"

_VIEWS = {
    "full": "Results carry a job's output as it is, with any secrets in it.",
    "redacted": "Results carry a job's output, with recognized secrets taken out.",
    "summary": "Results carry none of a job's output: only how it ended, and its size.",
    "attested": "Results carry none of a job's output: only how it ended, and answers to questions.",
}
_JUDGE = {
    "off": "Scripts are not checked for destructive commands.",
    "advisory": "A script with destructive commands is reported, and still runs.",
    "enforce": "A script with destructive commands is rejected.",
}
_APPROVAL = {
    "off": "Jobs run without asking you.",
    "flagged": "Jobs that the judge objects to wait for your approval.",
    "always": "Every job waits for your approval.",
}
_LATITUDE = {
    "off": "The Oracle gives no opinion about a job.",
    "diagnose": "The Oracle may explain a failure, and never changes a job.",
    "advise": "The Oracle may suggest a fix, and never changes a job.",
    "repair": "The Oracle may repair a job that asks for it.",
}
_WATCH = {
    "off": "A job that crosses a tripwire is only recorded.",
    "deterministic": "A job that crosses a tripwire is killed or quarantined.",
    "oracle": "A job that crosses a tripwire is killed or quarantined, and the local model may order a kill.",
}


def describe(
    settings: Settings, revoked: Collection[Key] = (), login_holders: Sequence[str] = ()
) -> dict[str, list[Statement]]:
    return {
        "Who can send jobs": [*_senders(settings, revoked), *_logins(settings, login_holders)],
        "Before a job runs": list(_review(settings)),
        REACH: list(_reach(settings)),
        "What leaves the box": list(_disclosure(settings)),
        "What watches, and what listens": [*_watchers(settings), *_listeners(settings)],
    }


def _say(text: str, *settings: str) -> Statement:
    return Statement(text, settings)


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items)) or "none"


def _senders(settings: Settings, revoked: Collection[Key]) -> Iterator[Statement]:
    yield _say(f"Signed jobs arrive by: {_list(settings.transports)}.", "transports")
    for key in settings.keyring:
        secret = "shared_secret" if key.name == DEFAULT_KEY else f"additional_secrets.{key.name}"
        policies = [f"key_policies.{name}" for name in settings.key_policies if key.answers_to(name)]
        powers = "is revoked" if key in revoked else _powers(settings, key)
        yield _say(f"The key {key.name} {powers}.", secret, *policies or ["key_policies_default_deny"])
    if settings.require_trusted_sender:
        senders = _list(settings.trusted_senders)
        yield _say(f"Mailed jobs must come from: {senders}.", "require_trusted_sender", "trusted_senders")
    if settings.security.modes.audience == "enforce":
        yield _say(f"Jobs must be addressed to {settings.runner_id}.", "security.modes.audience", "runner_id")


def _logins(settings: Settings, holders: Sequence[str]) -> Iterator[Statement]:
    if "email" in settings.transports:
        text = mailbox_warning(settings, holders) if holders else "No key was given the mailbox's login."
        yield _say(text, "mailbox_login_holders")
    for setting, text in plain_text_warnings(settings):
        yield _say(text, setting)
    if settings.additional_secrets:
        for setting, text in shared_logins(settings):
            yield _say(text, setting)


def _powers(settings: Settings, key: Key) -> str:
    try:
        rules = settings.policy_for(key).model_dump(exclude_defaults=True)
    except Rejection:
        return "may do nothing, because it has no policy"
    rules.pop("allow_dangerous_env", None)
    if "allowed_script_sha384" in rules:
        rules["allowed_script_sha384"] = f"{len(rules['allowed_script_sha384'])} pinned"
    terms = "; ".join(
        f"{name.replace('_', ' ')}: {_list(rule) if isinstance(rule, list) else rule}" for name, rule in rules.items()
    )
    return f"has a policy ({terms})" if terms else "may run any script"


def _review(settings: Settings) -> Iterator[Statement]:
    yield _say(_JUDGE[settings.judge], "judge")
    overridden = any(policy.approval for policy in settings.key_policies.values())
    yield _say(_APPROVAL[settings.approval] + (" A key's policy overrides this." if overridden else ""), "approval")
    yield _say(_LATITUDE[settings.oracle_opinion_mode], "oracle_opinion_mode")
    uses_model = settings.oracle_mode == "llm" and settings.inference.endpoint
    yield _say(f"The Oracle uses {'a local' if uses_model else 'no'} model.", "oracle_mode", "inference.endpoint")


def _reach(settings: Settings) -> Iterator[Statement]:
    if settings.sandboxed:
        yield from _sandbox(settings)
    else:
        yield _say(
            "There is NO SANDBOX. A job can do all that the runner's user can: use the network, and read this"
            " box's keys.",
            "security.modes.confinement",
        )
    for name, folder in settings.folders.items():
        hidden = f", except {_list(folder.hidden)}" if folder.hidden else ""
        whose = "Jobs" if folder.keys is None else f"Jobs of {', '.join(folder.keys) or 'no key'}"
        deed = "read" if not folder.writable else "propose changes to" if folder.review else "change"
        yield _say(f"{whose} may {deed} {folder.path}{hidden}.", f"folders.{name}")
    if hosts := settings.allowed_download_hosts:
        yield _say(f"Downloads may come from these private hosts too: {_list(hosts)}.", "allowed_download_hosts")
    yield _say(
        f"Jobs run {settings.workers} at a time, for {settings.default_timeout_sec:g} s unless they ask, and for"
        f" {settings.max_timeout_sec:g} s at most.",
        *("workers", "default_timeout_sec", "max_timeout_sec"),
    )


def _sandbox(settings: Settings) -> Iterator[Statement]:
    sandbox, prefix = settings.security.confinement, "security.confinement."
    yield _say("Jobs run in a sandbox, with the system's programs and their own folder.", "security.modes.confinement")
    if sandbox.network == "open":
        network = "Jobs share this machine's network, its loopback services included."
    elif sandbox.allowed_hosts:
        network = f"Jobs may reach only these hosts: {_list(sandbox.allowed_hosts)}."
    else:
        network = "Jobs have no network."
    if sandbox.network != "open" and any(policy.allowed_hosts for policy in settings.key_policies.values()):
        network += " A key's policy allows more."
    if sandbox.network != "open" and any(policy.may_ask for policy in settings.key_policies.values()):
        network += " A key with may_ask can ask you for more."
    yield _say(network, prefix + "network", prefix + "allowed_hosts")
    for name, secret in settings.job_secrets.items():
        users = ", ".join(key.name for key in settings.keyring if name in settings.secrets_of(key)) or "no key"
        text = f"Jobs of {users} may use the secret {name} without seeing it, at these hosts: {_list(secret.hosts)}."
        yield _say(text, f"job_secrets.{name}")
    for verb, name, paths in (
        ("read", "extra_ro_binds", [source for source, _ in sandbox.extra_ro_binds]),
        ("change", "extra_rw_binds", [source for source, _ in sandbox.extra_rw_binds]),
        ("use", "devices", sandbox.devices),
    ):
        if paths:
            yield _say(f"Jobs may also {verb}: {_list(paths)}.", prefix + name)


def _disclosure(settings: Settings) -> Iterator[Statement]:
    yield _say(_VIEWS[settings.max_result_view], "max_result_view")
    for name, policy in settings.key_policies.items():
        if view := policy.max_result_view:
            yield _say(f"The key {name} has a view of its own. {_VIEWS[view]}", f"key_policies.{name}.max_result_view")
    hourly = f", and {settings.max_queries_per_hour} an hour" if settings.max_queries_per_hour else ""
    queries = f"A sender may ask {settings.max_query_budget} questions about each job's output{hourly}."
    yield _say(queries, "max_query_budget", "max_queries_per_hour")
    if families := settings.redact_patterns_extra:
        yield _say(f"Redaction also removes: {_list(families)}.", "redact_patterns_extra")
    sealing = {None: "when their request was", True: "always", False: "NEVER"}[settings.job_encryption]
    if settings.job_encryption and (settings.chat.proposals or any(map(settings.is_readable, settings.keyring))):
        sealing += ", except for proposals and a readable key's unsealed requests"
    yield _say(f"Replies are encrypted: {sealing}.", "job_encryption")
    if "email" in settings.transports and not settings.mail_tls_required:
        yield _say("The mailbox's password may be sent WITHOUT TLS.", "mail_tls_required")


def _watchers(settings: Settings) -> Iterator[Statement]:
    yield _say(_WATCH[settings.remediation_mode], "remediation_mode")
    if settings.protected_paths:
        yield _say(f"A change to these counts as an escape: {_list(settings.protected_paths)}.", "protected_paths")
    sensors = [name for name, sensor in settings.sensors.items() if sensor.enabled]
    own = "on" if settings.resources.enabled else "off"
    yield _say(f"Sensors: {_list(sensors)}. The watch on CPU, memory and disk is {own}.", "sensors", "resources")
    paging = settings.dri
    if not paging.enabled:
        yield _say("You are never paged.", "dri.enabled")
    elif not (paging.urls or (paging.telegram_bot_token and paging.telegram_chat_id)):
        yield _say("Paging is on but CANNOT REACH YOU: set dri.urls, or a Telegram bot and chat.", "dri.enabled")
    else:
        triggers = [name.replace("_", " ") for name, trigger in paging.triggers if trigger.enabled]
        yield _say(f"You are paged on: {_list(triggers)}.", "dri.enabled", "dri.triggers")


def _listeners(settings: Settings) -> Iterator[Statement]:
    port = settings.metrics.port
    yield _say(f"Metrics are served on 127.0.0.1:{port}." if port else "Metrics are off.", "metrics.port")
    if "dtls" in settings.transports:
        yield _say(f"DTLS listens on {settings.transport_dtls.bind}:{settings.transport_dtls.port}.", "transport_dtls")
    if not settings.local_signals:
        yield _say("Programs on this machine cannot file alerts.", "local_signals")
    elif settings.local_signal_port and any(sensor.enabled for sensor in settings.sensors.values()):
        text = f"Signed alerts are taken on 127.0.0.1:{settings.local_signal_port}."
        yield _say(text, "local_signals", "local_signal_port")
