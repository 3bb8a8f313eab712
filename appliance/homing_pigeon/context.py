"""The settings, database, event bus and signals that the parts of a box share."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from homing_pigeon.events import Events
from homing_pigeon.store.database import Database

if TYPE_CHECKING:
    from homing_pigeon.config.live import LiveConfig
    from homing_pigeon.config.settings import Settings
    from homing_pigeon.store.principals import Principals


@dataclass(frozen=True)
class AppContext:
    config: "LiveConfig"
    db: Database
    events: Events = field(default_factory=Events)
    stopping: threading.Event = field(default_factory=threading.Event)
    # Set while many jobs wait. Work is then done in batches, which gets through more and makes each job a little later.
    in_burst: threading.Event = field(default_factory=threading.Event)

    @property
    def settings(self) -> "Settings":
        """The settings as the config file has them now. Read this once for one piece of work."""
        return self.config.current()

    @cached_property
    def principals(self) -> "Principals":
        from homing_pigeon.store.principals import Principals

        return Principals(self.db, lambda: self.settings.keyring)
