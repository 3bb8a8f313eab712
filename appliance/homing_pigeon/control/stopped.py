"""The context of an operation that runs in a command's own process, because the runner is stopped."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from homing_pigeon.context import AppContext
from homing_pigeon.control.locate import BoxLocation
from homing_pigeon.events import Events
from homing_pigeon.store.database import Database

if TYPE_CHECKING:
    from homing_pigeon.config.live import LiveConfig


class StoppedContext(AppContext):
    """It loads the settings only if the operation reads them. That is slow, and many need only the database."""

    def __init__(self, location: BoxLocation, db: Database) -> None:
        self._location = location
        # The base class is frozen.
        vars(self).update(db=db, events=Events(), stopping=threading.Event(), in_burst=threading.Event())

    @cached_property
    def config(self) -> "LiveConfig":
        from homing_pigeon.config.live import LiveConfig

        loaded = self._location.settings_or_defaults()
        return LiveConfig(replace(loaded, settings=loaded.settings.replacing({"base_dir": self._location.base_dir})))
