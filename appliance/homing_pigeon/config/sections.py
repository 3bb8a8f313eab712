"""The nested parts of config.json. Each description is a row of docs/settings.md."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from homing_pigeon.protocol.fields import Address, Argument, EnvName, FileName, Id, Seconds, Severity, Word
from homing_pigeon.protocol.policy import Pattern
from homing_pigeon.system.home import expand_home

MIB = 1024 * 1024
GIB = 1024 * MIB


def _blank_is_unset(value: object) -> object:
    return (value.strip() or None) if isinstance(value, str) else value


def _only_loopback(address: str) -> str:
    if address.strip().lower() not in ("127.0.0.1", "localhost"):
        raise ValueError("the exporter listens on loopback only: use 127.0.0.1, and a tunnel to reach it")
    return "127.0.0.1"


def _not_a_switch(number: object) -> object:
    if isinstance(number, bool):
        raise ValueError("give a number, not true or false")
    return number


def _from_and_to(bind: object) -> object:
    return (bind, bind) if isinstance(bind, str) else bind


Trimmed = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)
Unset = BeforeValidator(_blank_is_unset)
AbsolutePath = Annotated[Path, AfterValidator(lambda path: expand_home(path).absolute())]
OptionalPath = Annotated[AbsolutePath | None, Unset]
OptionalText = Annotated[str | None, Unset]
Secret = Annotated[SecretStr | None, Unset]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_not_a_switch)]
Positive = Annotated[int, Field(gt=0, le=2**53), BeforeValidator(_not_a_switch)]
Pause = Annotated[float, Field(ge=0, le=10**9)]
Mode = Annotated[Literal["off", "audit", "enforce"], Word]
Strictness = Annotated[Literal["off", "advisory", "enforce"], Word]
Disclosure = Annotated[Literal["none", "family", "standard", "full"], Word]
Bind = Annotated[tuple[AbsolutePath, AbsolutePath], BeforeValidator(_from_and_to)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )


def defaults_of(section: type[Section], **changes: Any) -> Any:
    """A field for a section that may be left out. Not validated, which would build a second schema at every start."""
    return Field(default_factory=lambda: section.model_construct(**changes))


class FolderSettings(Section):
    inbox_dir: OptionalPath = Field(None, description="The watched folder. Unset: `inbox` in `base_dir`.")
    outbox_dir: OptionalPath = Field(None, description="Where replies appear. Unset: `outbox` in `base_dir`.")


class NatsSettings(Section):
    url: OptionalText = Field(None, description="The broker: `nats://host:port` or `tls://host:port`.")
    subject: str = Field("homing-pigeon.jobs", description="Where requests arrive.")
    result_subject_prefix: str = Field("homing-pigeon.results", description="Replies go to `<prefix>.<id>`.")
    user: OptionalText = Field(None, description="The broker account.")
    password: Secret = Field(None, description="Its password.")
    token: Secret = Field(None, description="A broker token, in place of user and password.")
    allow_unauthenticated: bool = Field(False, description="Connect with no credentials.")
    fleet: Annotated[Id | None, Unset] = Field(None, description="Share a JetStream work queue under this name.")


class DtlsSettings(Section):
    port: Port = Field(20220, description="The UDP port.")
    bind: str = Field("127.0.0.1", description="The address to listen on.")
    host: OptionalText = Field(None, description="Where a sender finds the box. Unset: `bind`.")


class QueueSettings(Section):
    url: OptionalText = Field(None, description="The queue's base URL.")
    token: Secret = Field(None, description="The bearer token. Unset: the one in `token_env`.")
    token_env: EnvName = Field("HOMING_PIGEON_QUEUE_TOKEN", description="The variable that holds the bearer token.")
    max_jobs: Positive = Field(8, description="Messages taken by one request.")


class Modes(Section):
    confinement: Mode = Field("off", description="`enforce` runs jobs in the sandbox. `audit` only tests it at start.")
    audience: Mode = Field("off", description="Whether a job's `aud` must be `runner_id`. `audit` only logs.")


class Confinement(Section):
    extra_ro_binds: list[Bind] = Field([], description="`[from, to]` pairs that jobs may read.")
    extra_rw_binds: list[Bind] = Field([], description="`[from, to]` pairs that jobs may write.")
    devices: list[AbsolutePath] = Field([], description="Devices that jobs may use, such as `/dev/ttyUSB0`.")
    allow_sockets: bool = Field(
        False, description="Let jobs use the Unix sockets and named pipes in read-only folders and binds."
    )
    network: Annotated[Literal["none", "open"], Word] = Field(
        "none", description="`open` shares the machine's network, its loopback included."
    )
    allowed_hosts: list[str] = Field([], description="Hosts that all jobs may reach: `host`, `host:port`, `*.domain`.")
    max_processes: Positive = Field(512, description="Processes and threads in one job.")
    max_memory_bytes: Positive = Field(4 * GIB, description="Private memory of each of a job's processes.")
    max_job_memory_bytes: int | None = Field(
        None,
        ge=16 * 1024**2,
        le=2**62,
        description="Memory of a whole job, which needs a delegated cgroup. Unset: nearly all of the machine's.",
    )
    max_job_cpus: float | None = Field(
        None, ge=0.01, le=4096, description="Cores that a whole job may keep busy, which needs a delegated cgroup."
    )
    max_file_bytes: Positive = Field(4 * GIB, description="The largest file that a job may write.")
    max_tmp_bytes: Positive = Field(GIB, description="The size of each of `/tmp`, `/dev/shm` and a temporary home.")


class Security(Section):
    modes: Modes = defaults_of(Modes)
    confinement: Confinement = defaults_of(Confinement)
    audit_max_lines: Positive = Field(
        10_000, description="Refusals kept in the audit list, and as many of your own acts."
    )


class Recipe(Section):
    script: str = Field(description="The script's text.")
    description: str = Field("", description="What it does, for the assistant.")
    interpreter: list[Argument] = Field([], description="Unset: `default_interpreter`.")
    args_pattern: Pattern | None = Field(None, description="Each argument must match this whole. Unset: no arguments.")
    max_args: Count = Field(16, description="The most arguments that it takes.")
    env: dict[EnvName, Argument] = Field(
        {}, description="Variables that it gets. Their values are redacted as secrets."
    )
    allowed_files: list[str] = Field([], description="File names that a job may send with it. `*` is a wildcard.")
    allowed_outputs: list[str] = Field([], description="Files that any key may bring home from it. `*` is a wildcard.")
    workspace: Id | None = Field(None, description="Where it runs, whatever the job says.")
    timeout_sec: Seconds | None = Field(None, description="Its timeout, which a job can only shorten.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, recipe: Any) -> Any:
        return {"script": recipe} if isinstance(recipe, str) else recipe


class OfferedFolder(Section):
    path: AbsolutePath = Field(description="A folder of yours that jobs can use as a workspace.")
    writable: bool = Field(False, description="Whether jobs may change it.")
    hidden: list[FileName] = Field([], description="Paths in it that jobs cannot read or change, such as `.env`.")
    review: bool = Field(False, description="Jobs change a private copy, and the folder only when you apply that.")
    keys: list[str] | None = Field(None, description="Only these keys may use it. Unset: all whose policy allows it.")


class Inference(Section):
    endpoint: OptionalText = Field(None, description="An OpenAI-compatible server on loopback.")
    model: OptionalText = Field(None, description="The model's name.")
    max_answer_chars: Positive = Field(2000, description="Longer answers are cut.")
    timeout_sec: Seconds = Field(180, description="How long one answer may take.")
    watch_system: OptionalText = Field(None, description="Your own instructions for the model when it watches a job.")
    max_calls_per_day: Count = Field(200, description="Model calls that answer the owner, in one day.")


class SensorProfile(Section):
    severity_floor: Severity = Field("info", description="Lesser alerts are dropped.")
    cooldown_sec: Pause = Field(0, description="The least time between two alerts of one signal.")
    max_per_hour: Count = Field(60, description="The most alerts in an hour. 0 is no limit.")


class Sensor(Section):
    enabled: bool = Field(False, description="Whether its alerts are taken.")
    key_id: str = Field(description="Its own key in `additional_secrets`, which can then do nothing else.")
    weight: Pause = Field(1, description="Multiplies its alerts' scores.")
    profile: SensorProfile = defaults_of(SensorProfile)
    tunables: dict[str, Any] = Field({}, description="Your values for the tunables in its extension's manifest.")


class Resources(Section):
    enabled: bool = Field(True, description="Watch CPU, memory and disk.")
    threshold: float = Field(0.95, gt=0, le=1, description="The share in use that raises an alert.")
    cooldown_sec: Pause = Field(900, description="The least time between two such alerts.")


class Trigger(Section):
    enabled: bool = Field(True, description="Whether it pages. `true` or `false` alone sets this.")

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, trigger: Any) -> Any:
        return {"enabled": trigger} if isinstance(trigger, bool) else trigger


class FusedScoreTrigger(Trigger):
    threshold: Pause = Field(6, description="The sum of alert scores that pages.")
    window_sec: Seconds = Field(600, description="Over this long.")


class KeyProbeTrigger(Trigger):
    threshold: Positive = Field(5, description="The number of badly signed messages that pages.")
    window_sec: Seconds = Field(3600, description="Over this long.")


class Triggers(Section):
    sensor_fused_score: FusedScoreTrigger = defaults_of(FusedScoreTrigger)
    key_probe: KeyProbeTrigger = defaults_of(KeyProbeTrigger)
    confinement_violation: Trigger = defaults_of(Trigger)
    judge_block: Trigger = defaults_of(Trigger)
    resource_pressure: Trigger = defaults_of(Trigger)
    remediation: Trigger = defaults_of(Trigger)
    refusal: Trigger = defaults_of(Trigger, enabled=False)


class Paging(Section):
    enabled: bool = Field(False, description="Whether the owner is paged, and Telegram is used at all.")
    channel: Annotated[Literal["telegram", "urls"] | None, Unset, Word] = Field(
        None, description="Use only this one. Unset: all that are set up."
    )
    telegram_bot_token: Secret = Field(None, description="From Telegram's BotFather.")
    telegram_chat_id: OptionalText = Field(None, description="The chat that gets pages, and the only one heard.")
    telegram_user_id: OptionalText = Field(None, description="The only user heard. Unset: the private chat's user.")
    telegram_api_url: str = Field("https://api.telegram.org", description="Change it for your own Bot API server.")
    urls: list[SecretStr] = Field([], description="Apprise URLs: ntfy, email, Slack, a webhook.")
    cooldown_sec: Pause = Field(3600, description="The least time between two pages from one trigger.")
    digest_window_sec: Pause = Field(300, description="What happens this soon after a page joins the next one.")
    triggers: Triggers = defaults_of(Triggers)


class Chat(Section):
    telegram: bool = Field(
        True, description="Hear questions, buttons and /stop in the Telegram chat. `false` only sends."
    )
    email: bool = Field(False, description="Answer questions that `trusted_senders` mail to the box.")
    proposals: Annotated[Id | None, Unset] = Field(
        None, description="A key's name. Mail from `trusted_senders` may propose jobs under its policy, for approval."
    )
    addresses: list[Annotated[Address, Word]] = Field(
        [], description="The box's addresses. If any is listed, unsigned mail is heard only if its `To` names one."
    )
    include_output: bool = Field(False, description="Let answers carry redacted job output.")

    @property
    def by_mail(self) -> bool:
        """Whether the owner's unsigned mail is read at all."""
        return self.email or self.proposals is not None


class Metrics(Section):
    port: Annotated[Port | None, Unset] = Field(None, description="The exporter's port. Unset or 0: off.")
    bind: Annotated[str, AfterValidator(_only_loopback)] = Field("127.0.0.1", description="Loopback only.")
