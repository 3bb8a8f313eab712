"""`pigeon doctor`."""

import errno
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.config.file import config_path
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.config.portable import PODMAN_ADVICE, missing_consent
from homing_pigeon.context import AppContext
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.locate import NoBox, refuse_deployed
from homing_pigeon.control.operations import box
from homing_pigeon.control.operations.box import BoxStatus
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import PigeonError, Unavailable
from homing_pigeon.execution.folder_checks import check_folders
from homing_pigeon.execution.trial import sandbox_fault
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner.channels import check_channels, has_channel
from homing_pigeon.protocol.admission import MAX_CLOCK_LEAD_SEC
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store import job_lists
from homing_pigeon.store.database import Database
from homing_pigeon.store.outbox import Outbox
from homing_pigeon.text import printable
from homing_pigeon.transports.registry import open_box_transport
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
        refuse_deployed(config_path(config))
        loaded = load(config)
    except PigeonError as error:
        yield Check("config", "fail", str(error))
        return
    yield Check("config", "warn" if loaded.warnings else "ok", "; ".join(loaded.warnings) or str(loaded.path))
    yield _try("sandbox", partial(_sandbox, loaded))
    with ExitStack() as stack:
        try:
            status, context = _open_state(config, loaded, stack)
        except PigeonError as error:
            yield Check("state", "fail", str(error))
            return
        yield _try("clock", partial(_clock, context))
        yield _try("disk", partial(_disk, context))
        yield _try("state", partial(_state, context, status))
        yield _try("oracle", partial(_oracle, context))
        yield _try("paging", partial(_paging, context))
        yield _try("metrics", partial(_metrics, context, status))
        for name in loaded.settings.transports:
            yield _try(name, partial(_transport, context, name))


def _open_state(config: Path | None, loaded: Loaded, stack: ExitStack) -> tuple[BoxStatus | None, AppContext]:
    """A box that has never run gets a temporary database, since a real one would make it look like a stopped box."""
    try:
        client = ControlClient(config)
    except NoBox:
        status, folder = None, Path(stack.enter_context(TemporaryDirectory()))
        nearest = _nearest_folder(loaded.settings.base_dir)
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise Unavailable(f"Cannot make the state folder in {nearest}. Change base_dir, or that folder.") from None
    else:
        status, folder = client.call(box.status), client.location.base_dir
        if client.runner == "silent":
            raise Unavailable(f"The runner in {folder} does not answer on its control socket. Restart it.")
    return status, AppContext(LiveConfig(loaded), stack.enter_context(closing(Database(folder))))


def _nearest_folder(path: Path) -> Path:
    return next(above for above in (path, *path.parents) if above.exists())


def _try(name: str, examine: Callable[[], Finding]) -> Check:
    try:
        return Check(name, *examine())
    except (PigeonError, OSError) as error:
        return Check(name, "fail", str(error))


def _sandbox(loaded: Loaded) -> Finding:
    if refusal := missing_consent(loaded.settings):
        return "fail", refusal
    if loaded.settings.portable:
        return "warn", f"there is none, so jobs run with all this user's rights. {PODMAN_ADVICE}"
    fault = sandbox_fault(loaded.settings)
    if not loaded.settings.sandboxed:
        return "warn", f"jobs run with all this user's rights. Set security.modes.confinement to enforce. {fault or ''}"
    if fault:
        return "fail", fault
    folders = check_folders(loaded)
    if folders.refusals:
        return "fail", " ".join([f"jobs are refused: {'; '.join(folders.refusals)}.", *folders.warnings])
    if folders.warnings:
        return "warn", " ".join(folders.warnings)
    if os.geteuid() == 0:
        return "warn", "it works, but is weaker under root. Run the runner as an ordinary user."
    return "ok", "a trial job ran in bubblewrap"


def _clock(context: AppContext) -> Finding:
    """Compare the clock with the times in the ledger. No time server is called."""
    now = time.time()
    newest = job_lists.newest_arrival(context.db)
    if max(newest, Path(__file__).stat().st_mtime) > now + MAX_CLOCK_LEAD_SEC:
        return "fail", f"it says {format_time(now)}, which is before things that have already happened. {_SET_CLOCK}"
    leads = job_lists.latest_clock_leads(context.db, 3)
    if leads and all(not -context.settings.max_job_age_sec <= lead <= MAX_CLOCK_LEAD_SEC for lead in leads):
        return "warn", f"the last job was stamped {leads[0]:+.0f} s from this clock. {_SET_CLOCK}"
    return "ok", f"{format_time(now)}; a sender's clock may be at most {MAX_CLOCK_LEAD_SEC} s ahead of this"


def _disk(context: AppContext) -> Finding:
    folder = _nearest_folder(context.settings.base_dir)
    free = shutil.disk_usage(folder).free
    said = f"{free / 1e9:.1f} GB free in {folder}"
    if free >= _LOW_DISK_BYTES:
        return "ok", said
    return "fail" if disk_is_full(folder) else "warn", f"{said}. Free some, or lower max_state_bytes."


def _state(context: AppContext, status: BoxStatus | None) -> Finding:
    if status is None:
        return "ok", "no runner has used this config on this machine yet"
    if context.db.value("PRAGMA quick_check") != "ok":
        return "fail", "the database is damaged. Stop the runner and run `pigeon recover`."
    notes = ["the box is paused. `pigeon resume` takes jobs again."] if status.paused else []
    if stuck := [reply for reply in Outbox(context.db).listing() if reply["attempts"]]:
        notes.append(f"{len(stuck)} replies could not be sent. See `pigeon inspect outbox`.")
    if status.config.waiting:
        notes.append(f"restart the runner to apply: {', '.join(status.config.waiting)}.")
    if notes := [*notes, *status.config.refused]:
        return "warn", " ".join(notes)
    return "ok", "the runner is running" if status.running else "no runner is running now"


def _metrics(context: AppContext, status: BoxStatus | None) -> Finding:
    metrics = context.settings.metrics
    if not metrics.port:
        return "ok", "off"
    place = f"{metrics.bind}:{metrics.port}"
    if status and status.running and status.metrics_port == metrics.port:
        return "ok", f"the runner serves them on {place}"
    try:
        socket.create_server((metrics.bind, metrics.port)).close()
    except OSError as error:
        why = "another program uses it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        return "fail", f"the runner cannot listen on {place}: {why}. Set metrics.port to a free port, or to 0."
    return "ok", f"{place} is free to listen on"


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
    with closing(open_box_transport(name, context)) as transport:
        return "ok", transport.check()
