"""Load the config, take the state folder's lock, and run the box."""

import gc
import logging
from contextlib import closing
from pathlib import Path

from homing_pigeon.atomic import remove_unfinished
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.config.secrets import secret_values
from homing_pigeon.context import AppContext
from homing_pigeon.control.locate import note_location, refuse_deployed
from homing_pigeon.control.server import ControlServer
from homing_pigeon.runner.allocator import share_one_heap
from homing_pigeon.runner.logs import start_logging
from homing_pigeon.runner.service import Runner
from homing_pigeon.store.database import Database
from homing_pigeon.store.lock import sole_runner
from homing_pigeon.transports.folder.layout import folders

_GC_THRESHOLD = 2000


def run_box(config: Path | None, *, once: bool = False, dry_run: bool = False, allow_cleartext: bool = False) -> None:
    share_one_heap()
    gc.collect()  # the imports' garbage, so that its room is used again
    loaded = load(config)
    refuse_deployed(loaded.path)  # a second runner would take the box's jobs, and run them here
    live, base_dir = LiveConfig(loaded), loaded.settings.base_dir
    hide_in_log = start_logging(secret_values(loaded.settings))
    live.on_reload(lambda _settings, edited: hide_in_log(secret_values(edited.settings)))
    for warning in loaded.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    with sole_runner(base_dir):
        if dry_run:
            from homing_pigeon.runner.dry_run import report_waiting

            report_waiting(AppContext(live, Database(base_dir)), allow_cleartext=allow_cleartext)
            return
        _, outbox = folders(loaded.settings)
        for folder in (base_dir, outbox):
            remove_unfinished(folder)
        with closing(ControlServer(base_dir)) as control:
            note_location(loaded)
            runner = Runner(AppContext(live, Database(base_dir)), control, allow_cleartext=allow_cleartext)
            gc.collect()
            gc.freeze()  # all that is left lives as long as we do
            gc.set_threshold(_GC_THRESHOLD)
            runner.serve_once() if once else runner.serve()
