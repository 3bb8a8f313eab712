"""`ping`: say that the box is there, and as much about it as `pong_platform` allows."""

from typing import Any

from homing_pigeon.config.platform import platform_card
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.jobs.kinds import JobKind, text_members
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.store.database import Database


class PingKind(JobKind):
    def answer_at_once(self, spec: JobSpec, backend: Backend, db: Database) -> dict[str, Any]:
        settings = spec.settings
        environment = backend.plain_environment(settings)
        return text_members("pong") | {"platform": platform_card(settings.pong_platform, settings, environment.which)}


KIND = PingKind()
