"""`ping`: say that the box is there, and as much about it as `pong_platform` allows."""

import hashlib

from homing_pigeon.config.platform import platform_card
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.jobs.kinds import JobKind
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.replies import JobResult
from homing_pigeon.store.database import Database


class PingKind(JobKind):
    def answer_at_once(self, spec: JobSpec, backend: Backend, db: Database) -> JobResult:
        settings = spec.settings
        environment = backend.plain_environment(settings)
        return JobResult(
            view="full",
            stdout="pong",
            stderr="",
            stdout_truncated=False,
            stderr_truncated=False,
            output_digest=hashlib.sha384(b"pong").hexdigest(),
            platform=platform_card(settings.pong_platform, settings, environment.which),
        )


KIND = PingKind()
