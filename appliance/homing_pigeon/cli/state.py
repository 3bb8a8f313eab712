"""Opening the box from a command, whether or not its runner is running."""

from pathlib import Path

from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.context import Box
from homing_pigeon.store.database import Database


def open_box(config: Path | None) -> Box:
    loaded = load(config)
    return Box(LiveConfig(loaded), Database(loaded.settings.base_dir))
