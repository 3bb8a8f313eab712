"""Opening the box from a command, whether or not its runner is running."""

from pathlib import Path

from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.context import AppContext
from homing_pigeon.store.database import Database


def open_context(config: Path | None) -> AppContext:
    loaded = load(config)
    return AppContext(LiveConfig(loaded), Database(loaded.settings.base_dir))
