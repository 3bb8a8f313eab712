"""What every part of a running box shares."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.settings import Settings
from homing_pigeon.events import Events
from homing_pigeon.store.database import Database
from homing_pigeon.threads import supervise


@dataclass(frozen=True)
class AppContext:
    config: LiveConfig
    db: Database
    events: Events = field(default_factory=Events)
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def settings(self) -> Settings:
        """As the file says now. Read it once for one piece of work."""
        return self.config.current()

    def spawn(self, name: str, work: Callable[[], object]) -> threading.Thread:
        return supervise(name, work, self.stopping)
