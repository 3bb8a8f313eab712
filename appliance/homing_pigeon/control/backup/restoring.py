"""Put a backup's config and state in place of a stopped box's, without undoing what keeps the box safe."""

import math
import os
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep
from typing import Any

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.file import config_path, write_config
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.loading import Loaded, check_edit, readable_keys
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.backup.layout import state_entries
from homing_pigeon.control.backup.reading import BackupReader
from homing_pigeon.control.keys import put_secret
from homing_pigeon.control.locate import expected_location, refuse_deployed
from homing_pigeon.errors import UsageError
from homing_pigeon.store import audit, carry_over, rollback
from homing_pigeon.store.database import FILE_NAME, Database, StoreError
from homing_pigeon.store.lock import runner_is_running, sole_runner
from homing_pigeon.system.disk import sync_everything
from homing_pigeon.workspaces.trees import remove_tree


@dataclass
class RestoreReport:
    base_dir: Path
    made_at: float
    sandboxed: bool
    refused_until: float = 0  # jobs issued up to then will not run
    set_aside: list[Path] = field(default_factory=list)  # what was there before, which is never deleted
    kept: list[str] = field(default_factory=list)  # the owner's decisions since the backup that still hold


def restore_backup(backup: BackupReader, config: Path | None, base_dir: Path | None, *, force: bool) -> RestoreReport:
    """Nothing is changed until the whole backup has been read and checked."""
    path = config_path(config)
    refuse_deployed(path)
    here = expected_location(config) if path.exists() else None
    values = _usable_config(backup.manifest, path)
    if (wanted := base_dir or (here and here.base_dir)) and check_edit(values, path).base_dir != wanted:
        values["base_dir"] = str(wanted)
    settings = check_edit(values, path)
    report = RestoreReport(folder := settings.base_dir, backup.manifest["made_at"], settings.sandboxed)
    if runner_is_running(folder):
        raise UsageError(f"A runner is running in {folder}. Stop it first. Nothing was changed.")
    if not force and (taken := next((file for file in (folder / FILE_NAME, path) if file.exists()), None)):
        raise UsageError(f"{taken} exists. Pass --force to restore over it: what is there now is kept beside it.")
    current = here.settings_or_defaults() if here else Loaded(settings, path, {}, (), ())
    with sole_runner(folder):
        staged = Path(tempfile.mkdtemp(dir=folder, prefix=".restore-"))
        try:
            backup.extract_state(staged)
            rotated = _prepare_database(staged, settings, report)
            for key in (key for key in readable_keys(path) if key.name in rotated):
                put_secret(values, key.name, key.secret)
                report.kept.append(f"the new secret of the key {key.name}")
            _swap_state(staged, folder, current, report)
        finally:
            remove_tree(staged)
        _swap_config(path, values if backup.manifest["config"] is not None else None, report)
    sleep(max(0, min(1, report.refused_until + 1 - time.time())))  # senders stamp jobs in whole seconds
    return report


def _usable_config(manifest: dict[str, Any], path: Path) -> dict[str, Any]:
    """The config as it was written or, if its secret files are not on this machine, with their content in it."""
    config, layers = manifest["config"] or {}, Layers()
    layers.add(config, "the backup", path.parent)
    return dict((layers.faults and manifest.get("config_with_secrets")) or config)


def _prepare_database(staged: Path, settings: Settings, report: RestoreReport) -> list[str]:
    """Make the backup's database safe to run on. Returns the names of the keys that have been rotated since."""
    if (staged / FILE_NAME).is_symlink() or not (staged / FILE_NAME).is_file():
        raise UsageError("The backup holds no database. Nothing was changed.")
    rotated: list[str] = []
    with closing(Database(staged)) as db:
        if db.value("PRAGMA quick_check") != "ok":
            raise UsageError("The database in the backup is damaged. Nothing was changed.")
        if (settings.base_dir / FILE_NAME).exists():
            decisions = carry_over.copy_decisions(settings.base_dir / FILE_NAME, db)
            report.kept += [f"the revocation of the key {name}" for name in decisions.revoked]
            report.kept += ["the pause"] if decisions.paused else []
            rotated = decisions.rotated
        # Any job issued until now may have run since the backup, here or on another machine.
        seen = rollback.Tally()
        with suppress(StoreError):
            seen = rollback.read_tally(settings.base_dir) or seen
        tally = rollback.Tally(max(seen.starts + 1, time.time_ns() // 1000), max(seen.newest, time.time()))
        rollback.RollbackGuard(db).distrust_ledger(tally)
        write_atomically(staged / rollback.FILE_NAME, tally.pack())
        report.refused_until = math.floor(tally.newest)
        audit.record(db, "restored", "", "from the terminal", keep=settings.security.audit_max_lines)
    return rotated


def _swap_state(staged: Path, folder: Path, current: Loaded, report: RestoreReport) -> None:
    """Move entry by entry, since the state folder may be a mount point."""
    sync_everything(staged)
    (staged / rollback.FILE_NAME).replace(folder / rollback.FILE_NAME)  # first: it guards whichever database is there
    arriving = [entry.name for entry in staged.iterdir()]
    if leaving := {*state_entries(folder, current), *(name for name in arriving if os.path.lexists(folder / name))}:
        aside = folder / f"replaced-{time.time_ns() // 1_000_000}"
        aside.mkdir(mode=0o700)
        for name in leaving:
            (folder / name).rename(aside / name)
        report.set_aside.append(aside)
    for name in arriving:
        (staged / name).rename(folder / name)


def _swap_config(path: Path, values: dict[str, Any] | None, report: RestoreReport) -> None:
    if values is None:  # the box had all its settings from the environment
        return
    if path.exists():
        copy = path.with_name(f"{path.name}.{time.time_ns() // 1_000_000}.old")
        write_atomically(copy, path.read_bytes(), replace=False)
        report.set_aside.append(copy)
    write_config(path, values)
