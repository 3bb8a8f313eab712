"""`pigeon recover`."""

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.file import config_path
from homing_pigeon.config.loading import load_settings
from homing_pigeon.control.locate import locate_box, refuse_deployed
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store import rollback
from homing_pigeon.store.lock import sole_runner
from homing_pigeon.store.salvage import salvage


def recover(config: ConfigOption = None) -> None:
    """Rebuild a damaged database from what can still be read. Stop the runner first. No job will run twice."""
    refuse_deployed(config_path(config))
    base_dir = load_settings(config).base_dir
    if not (base_dir / rollback.FILE_NAME).exists():
        locate_box(config)  # raises where there is no box, so that none is made
    with sole_runner(base_dir):
        saved = salvage(base_dir)
    print(f"Rebuilt the database with {saved.jobs} jobs. The old files are in {saved.kept_at}.")
    print(f"Jobs issued up to {format_time(saved.refused_until)} will not run; send those that you miss again.")
    print("Check `pigeon key list`, and whether the box should be paused: a revocation or a pause may be lost.")
