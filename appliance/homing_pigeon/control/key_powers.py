"""Say in plain words what one key may do under the settings in force."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.fields import FileKind
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.policy import KeyPolicy

_VIEWS = {
    "full": "All output and file content, with any secrets in it.",
    "redacted": "Output and file content, with recognized secrets taken out.",
    "summary": "Whether a job worked and how much it printed, but no output.",
    "attested": "How a job ended and yes-or-no facts about it, but no output.",
}
_APPROVALS = {
    "off": "Never. Its jobs run at once.",
    "flagged": "Before a job that the judge objects to.",
    "always": "Before every job.",
}
# The rules that the sentences below cover. Any other rule that is set is listed by its name, so that none goes unseen.
_DESCRIBED = {
    *("allowed_kinds", "allowed_script_sha384", "allowed_recipes", "allowed_workspaces", "allowed_hosts"),
    *("max_result_view", "approval", "max_timeout_sec", "readable", "allow_dangerous_env", "may_ask"),
    "allowed_secrets",
}
_SENTENCES = {
    "allow_file_urls": "May not have the runner download files for it.",
    "max_services": "May keep services running: {} at a time.",
    "max_running": "Jobs that may run at once: {}.",
    "max_queued": "Jobs that may wait at once: {}.",
    "max_jobs_per_hour": "Jobs that it may send in an hour: {}.",
}


@dataclass(frozen=True)
class Power:
    topic: str
    text: str
    wide: bool = False  # whether it deserves the owner's second look


def powers_of(key: Key, settings: Settings, granted: Sequence[str] = ()) -> Iterator[Power]:
    """`granted` describes the hosts that it was granted. Raises Rejection for a key that may do nothing."""
    policy = settings.policy_for(key)
    if policy.allowed_kinds == ["sensor_alert"]:
        yield Power("Sends", "A sensor's alerts, and nothing else.")
        return
    view = settings.view_ceiling(key)
    yield Power("Runs", _programs(policy, settings), wide=not settings.sandboxed)
    yield Power("Files", _files(policy, settings))
    yield _network(policy, settings, granted)
    if secrets := [f"{name} (at {_listed(secret.hosts)})" for name, secret in settings.secrets_of(key).items()]:
        yield Power("Secrets", f"Its jobs may use {_listed(secrets)}.", wide=True)
    yield Power("Sees", _VIEWS[view], wide=view == "full")
    yield Power("Asks you", _APPROVALS[policy.approval or settings.approval])
    if policy.allow_dangerous_env and not policy.runs_own_scripts:  # it adds nothing to a script of its own
        yield Power("Also", "May set variables that inject code, such as LD_PRELOAD.", wide=True)
    if policy.readable:
        yield Power("Mail", "May be unsealed, so the mail provider can read it.", wide=True)
    for name, rule in policy.model_dump(mode="json", exclude_defaults=True, exclude=_DESCRIBED).items():
        value = _listed(rule) if isinstance(rule, list) else {"True": "yes", "False": "no"}.get(str(rule), rule)
        yield Power("Also", _SENTENCES.get(name, name.replace("_", " ").capitalize() + ": {}.").format(value))


def _programs(policy: KeyPolicy, settings: Settings) -> str:
    programs = []
    if policy.runs_own_scripts:
        programs.append("any script")
    elif policy.allowed_script_sha384 and (policy.allows_kind("exec") or policy.allows_kind("runbook")):
        programs.append(f"only scripts that you pinned ({len(policy.allowed_script_sha384)})")
    if recipes := list(filter(policy.allows_recipe, settings.recipes)):
        programs.append(f"your recipes ({_listed(recipes)})")
    if not programs:
        return "No programs."
    place = "in the sandbox" if settings.sandboxed else "with no sandbox"
    longest = min(filter(None, (policy.max_timeout_sec, settings.max_timeout_sec)))
    unit, length = next((each for each in (("h", 3600), ("min", 60)) if longest % each[1] == 0), ("s", 1))
    text = f"{' and '.join(programs)}, {place}, for up to {longest / length:g} {unit}."
    return text[0].upper() + text[1:]


def _files(policy: KeyPolicy, settings: Settings) -> str:
    if policy.runs_own_scripts and not settings.sandboxed:
        return "All that the runner's user can read or change."
    named = policy.allowed_workspaces
    if named is None:
        own = "Its own workspaces." if policy.runs_own_scripts else "No workspace of its choosing."
    else:
        own = f"Only these workspaces: {_listed(named)}."
    sentences = [own]
    for name, folder in settings.folders.items():
        if policy.allows_workspace(name):
            verb = "Reads" if not folder.writable else "Proposes changes to" if folder.review else "Changes"
            sentences.append(f"{verb} {folder.path}.")
    binds = settings.security.confinement
    for verb, pairs in (("reads", binds.extra_ro_binds), ("changes", binds.extra_rw_binds)):
        if pairs:
            sentences.append(f"Any job {verb} {_listed(source for source, _ in pairs)}.")
    if not any(map(policy.allows_kind, get_args(FileKind))):
        sentences.append("It has no file tools.")
    return " ".join(sentences)


def _network(policy: KeyPolicy, settings: Settings, granted: Sequence[str]) -> Power:
    sandbox = settings.security.confinement
    if not settings.sandboxed or sandbox.network == "open":
        return Power("Network", "All that this machine can reach.", wide=True)
    hosts = [*sandbox.allowed_hosts, *policy.allowed_hosts, *granted]
    asking = " It may ask you for more." if policy.may_ask else ""
    return Power("Network", (f"Only {_listed(hosts)}." if hosts else "None.") + asking)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(" ".join(item) if isinstance(item, list) else str(item) for item in items) or "none"
