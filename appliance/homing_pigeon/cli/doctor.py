"""`pigeon doctor`."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.trial import folder_faults, sandbox_fault
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner.channels import check_channels, has_channel
from homing_pigeon.protocol.admission import MAX_CLOCK_LEAD_SEC
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store.database import Database
from homing_pigeon.store.lock import runner_is_running
from homing_pigeon.store.outbox import Outbox
from homing_pigeon.store.pause import is_paused
from homing_pigeon.text import printable
from homing_pigeon.transports.registry import open_transport
from homing_pigeon.workspaces.trees import disk_is_full

Finding = tuple[Literal["ok", "warn", "fail"], str]

_LOW_DISK_BYTES = 1024**3
_SET_CLOCK = "Turn on time sync: sudo timedatectl set-ntp true."


class Check(NamedTuple):
    name: str
    status: str
    detail: str


def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check all that the runner needs, and say how to mend what is wrong. Exits with 1 if anything fails."""
    checks = []
    for check in _checks(config):
        checks.append(check)
        if not as_json:
            print(f"{check.status:5}{check.name:10}{printable(check.detail)}", flush=True)
    if as_json:
        print_json([check._asdict() for check in checks])
    raise typer.Exit(any(check.status == "fail" for check in checks))


def _checks(config: Path | None) -> Iterator[Check]:
    try:
        loaded = load(config)
    except PigeonError as error:
        yield Check("config", "fail", str(error))
        return
    yield Check("config", "warn" if loaded.warnings else "ok", "; ".join(loaded.warnings) or str(loaded.path))
    yield _try("sandbox", partial(_sandbox, loaded))
    try:
        context = AppContext(LiveConfig(loaded), Database(loaded.settings.base_dir))
    except PigeonError as error:
        yield Check("state", "fail", str(error))
        return
    for name, examine in {
        "clock": _clock,
        "disk": _disk,
        "state": _state,
        "oracle": _oracle,
        "paging": _paging,
    }.items():
        yield _try(name, partial(examine, context))
    for name in loaded.settings.transports:
        yield _try(name, partial(_transport, context, name))


def _try(name: str, examine: Callable[[], Finding]) -> Check:
    try:
        return Check(name, *examine())
    except (PigeonError, OSError) as error:
        return Check(name, "fail", str(error))


def _sandbox(loaded: Loaded) -> Finding:
    fault = sandbox_fault(loaded.settings)
    if not loaded.settings.sandboxed:
        return "warn", f"jobs run with all this user's rights. Set security.modes.confinement to enforce. {fault or ''}"
    if fault:
        return "fail", fault
    if faults := folder_faults(loaded):
        return "fail", f"jobs are refused: {'; '.join(faults)}."
    if os.geteuid() == 0:
        return "warn", "it works, but is weaker under root. Run the runner as an ordinary user."
    return "ok", "a trial job ran in bubblewrap"


def _clock(context: AppContext) -> Finding:
    """Compared with what the box has seen: no time server is called."""
    now = time.time()
    newest = context.db.value("SELECT max(received_at) FROM jobs") or 0
    if max(newest, Path(__file__).stat().st_mtime) > now + MAX_CLOCK_LEAD_SEC:
        return "fail", f"it says {format_time(now)}, which is before things that have already happened. {_SET_CLOCK}"
    leads = context.db.rows("SELECT issued_at - received_at FROM jobs ORDER BY seq DESC LIMIT 3")
    if leads and all(not -context.settings.max_job_age_sec <= lead <= MAX_CLOCK_LEAD_SEC for (lead,) in leads):
        return "warn", f"the last job was stamped {leads[0][0]:+.0f} s from this clock. {_SET_CLOCK}"
    return "ok", f"{format_time(now)}; a sender's clock may be at most {MAX_CLOCK_LEAD_SEC} s ahead of this"


def _disk(context: AppContext) -> Finding:
    folder = context.settings.base_dir
    free = shutil.disk_usage(folder).free
    said = f"{free / 1e9:.1f} GB free in {folder}"
    if free >= _LOW_DISK_BYTES:
        return "ok", said
    return "fail" if disk_is_full(folder) else "warn", f"{said}. Free some, or lower max_state_bytes."


def _state(context: AppContext) -> Finding:
    if context.db.value("PRAGMA quick_check") != "ok":
        return "fail", "the database is damaged. Stop the runner and run `pigeon recover`."
    if is_paused(context.db):
        return "warn", "the box is paused. `pigeon resume` takes jobs again."
    if stuck := [reply for reply in Outbox(context.db).listing() if reply["attempts"]]:
        return "warn", f"{len(stuck)} replies could not be sent. See `pigeon inspect outbox`."
    return "ok", "the runner is running" if runner_is_running(context.settings.base_dir) else "no runner is running now"


def _oracle(context: AppContext) -> Finding:
    model = "a local model is set" if LocalModel(context, redactor_for).available else "no model is used"
    return (
        "ok",
        f"the judge is {context.settings.judge}, the widest view is {context.settings.max_result_view}, {model}",
    )


def _paging(context: AppContext) -> Finding:
    paging = context.settings.dri
    if not paging.enabled:
        return "ok", "off"
    check_channels(paging)
    if has_channel(paging):
        return "ok", "set up; `pigeon page --test` sends a page"
    return "warn", "on, but with nowhere to send. Set dri.urls, or dri.telegram_bot_token and dri.telegram_chat_id."


def _transport(context: AppContext, name: str) -> Finding:
    with closing(
        open_transport(name, context.settings, context.db, context.events, context.config.loaded.files)
    ) as transport:
        return "ok", transport.check()
