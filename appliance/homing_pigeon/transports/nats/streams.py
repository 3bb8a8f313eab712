"""What a fleet keeps in JetStream, and under which names. Whoever comes first creates it."""

import hashlib
import re

from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.admission import ANSWER_WITHIN_SEC, MAX_CLOCK_LEAD_SEC

REDELIVER_SEC = 5


def token(name: str) -> str:
    """Hash a runner's name or a job's id into characters that subjects, consumers and keys all allow."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]


class Streams:
    def __init__(self, settings: Settings) -> None:
        fleet, subject = settings.transport_nats.fleet or "", settings.transport_nats.subject
        if not re.fullmatch(r"[\w-]+", fleet):
            raise ConfigError("transport_nats.fleet must be letters, digits, - and _, since it names streams.")
        self.requests, self.replies, self.claims = (
            f"pigeon-v1-{fleet}-{part}" for part in ("requests", "replies", "claims")
        )
        self.arrivals, self.shared = subject, f"{subject}.v1.shared"
        self._reply_subjects = f"{settings.transport_nats.result_subject_prefix}.>"
        self._replayable_sec = settings.max_job_age_sec + MAX_CLOCK_LEAD_SEC
        self._keep_sec = max(settings.output_retention_days * 86_400, ANSWER_WITHIN_SEC + self._replayable_sec)

    def queue_of(self, runner: str) -> str:
        return f"{self.arrivals}.v1.to.{token(runner)}"

    def probe_of(self, runner: str) -> str:
        return f"{self.arrivals}.v1.probe.{token(runner)}"

    async def create(self, js: JetStreamContext) -> None:
        """Create the missing streams. What exists is left alone, so that an owner can add replicas or limits."""
        queues = [self.arrivals, self.shared, f"{self.arrivals}.v1.to.*"]
        for name, subjects, retention in (
            (self.requests, queues, RetentionPolicy.WORK_QUEUE),
            (self.replies, [self._reply_subjects], RetentionPolicy.LIMITS),
        ):
            try:
                await js.stream_info(name)
            except NotFoundError:
                await js.add_stream(name=name, subjects=subjects, retention=retention, max_age=self._keep_sec)

    async def open_claims(self, js: JetStreamContext) -> KeyValue:
        try:
            bucket = await js.key_value(self.claims)
        except NotFoundError:
            return await js.create_key_value(bucket=self.claims, ttl=self._keep_sec, direct=False)
        if 0 < ((await bucket.status()).ttl or 0) < self._replayable_sec:
            raise ConfigError(
                f"The bucket {self.claims} forgets a claim while its job could still be replayed."
                f" Raise its TTL to {self._replayable_sec:.0f} s or more, or lower max_job_age_sec."
            )
        return bucket

    async def pull(self, js: JetStreamContext, consumer: str, subject: str) -> JetStreamContext.PullSubscription:
        try:
            await js.consumer_info(self.requests, consumer)
        except NotFoundError:
            config = ConsumerConfig(
                durable_name=consumer,
                filter_subject=subject,
                ack_policy=AckPolicy.EXPLICIT,
                ack_wait=REDELIVER_SEC,
                max_ack_pending=-1,
            )
            await js.add_consumer(self.requests, config)
        return await js.pull_subscribe_bind(consumer, self.requests)


async def next_stored(js: JetStreamContext, stream: str, subject: str, after: int) -> tuple[int, bytes] | None:
    """The sequence number and content of the subject's next message. Reading it changes nothing."""
    try:
        message = await js.get_msg(stream, seq=after + 1, subject=subject, next=True)
    except NotFoundError:
        return None
    return message.seq or 0, message.data or b""
