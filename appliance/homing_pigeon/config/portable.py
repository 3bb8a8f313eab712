"""What the portable backend cannot do. A config that asks for any of it is refused, so nothing falls back silently."""

from collections.abc import Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.system import LINUX, SYSTEM_NAME, WINDOWS

PODMAN_ADVICE = "The safe way is the appliance image in podman, where jobs run in a sandbox: see INSTALL.md."
_WHERE = "the portable backend" if LINUX else SYSTEM_NAME
_OTHER_WAY = "set backend to auto" if LINUX else "run the appliance image in podman"


def missing_consent(settings: Settings) -> str | None:
    """Why the runner may not start, unless the owner has said that it may run with no sandbox."""
    if not settings.portable or settings.allow_no_sandbox:
        return None
    safe_way = "For the sandbox, set backend to auto." if LINUX else PODMAN_ADVICE
    return (
        f"There is no sandbox on {_WHERE}, so a job could do all that you can. No job is taken. {safe_way}"
        " To run without one, write a new config with `pigeon init --no-sandbox`. Or, in this one, set"
        " security.modes.confinement to off, approval to always and allow_no_sandbox to true."
    )


def portable_faults(settings: Settings) -> Iterator[str]:
    """There are none without the owner's consent, since the config may then be a sender's, or for another machine."""
    if not (settings.portable and settings.allow_no_sandbox):
        return
    if settings.security.modes.confinement != "off":
        yield f"security.modes.confinement: {_WHERE} has no sandbox; set it to off, or {_OTHER_WAY}"
    for key in _for_the_sandbox(settings):
        yield f"{key}: it needs the sandbox, and {_WHERE} has none; remove it, or {_OTHER_WAY}"
    if WINDOWS and settings.judge != "off":
        yield (
            "judge: it reads neither PowerShell nor Windows' paths, so it would pass every job; set it to off, and"
            " approval to always"
        )


def _for_the_sandbox(settings: Settings) -> Iterator[str]:
    confinement = settings.security.confinement
    for name in sorted(confinement.model_fields_set):
        if getattr(confinement, name) not in ("open", None, [], False):
            yield f"security.confinement.{name}"
    for name, policy in settings.key_policies.items():
        asked = (rule for rule in ("allowed_hosts", "allowed_secrets", "max_services") if getattr(policy, rule))
        yield from (f"key_policies.{name}.{rule}" for rule in asked)
    for name, folder in settings.folders.items():
        yield from (f"folders.{name}.{rule}" for rule in ("review", "hidden") if getattr(folder, rule))
        if not folder.writable:
            yield f"folders.{name} (read-only)"
