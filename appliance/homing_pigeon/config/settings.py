"""Every setting, with its default. Each description is a row of docs/settings.md."""

from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr

from homing_pigeon.config.file import default_state_folder
from homing_pigeon.config.job_secrets import JobSecret, SecretName
from homing_pigeon.config.sections import (
    GIB,
    MIB,
    AbsolutePath,
    Chat,
    Count,
    Disclosure,
    DtlsSettings,
    FolderSettings,
    Inference,
    Metrics,
    NatsSettings,
    OfferedFolder,
    OptionalPath,
    OptionalText,
    Paging,
    Pause,
    Port,
    Positive,
    QueueSettings,
    Recipe,
    Resources,
    Secret,
    Section,
    Security,
    Sensor,
    Strictness,
    Trimmed,
    Unset,
    defaults_of,
)
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import Address, Argument, Id, Latitude, Seconds, View, Word
from homing_pigeon.protocol.keys import DEFAULT_KEY, Key, Keyring
from homing_pigeon.protocol.policy import Approval, KeyPolicy, Pattern
from homing_pigeon.system import LINUX, WINDOWS


def _transport_name(name: object) -> object:
    if not isinstance(name, str):
        return name
    built_in = name.strip().lower() in ("email", "file", "nats", "dtls", "queues")
    return name.strip().lower() if built_in else name.strip()


class IdentitySettings(Section):
    """Identity and keys"""

    profile: Annotated[str | None, Unset, Word] = Field(None, description="A named set of defaults.")
    base_dir: Annotated[AbsolutePath, BeforeValidator(lambda path: path or default_state_folder())] = Field(
        default_factory=default_state_folder, description="The state folder. Unset: the platform's."
    )
    runner_id: OptionalText = Field(None, description="The name that a job's `aud` addresses.")
    shared_secret: Secret = Field(None, description="The key named `default`. Whoever has it can run jobs here.")
    additional_secrets: dict[str, Annotated[SecretStr, Trimmed]] = Field({}, description="More keys, by name.")
    key_policies: dict[str, KeyPolicy] = Field({}, description="What each key may do, by its name.")
    key_policies_default_deny: bool = Field(False, description="A key with no policy may do nothing.")


class JobSettings(Section):
    """Jobs"""

    workers: Positive = Field(1, le=256, description="Jobs that run at once.")
    default_interpreter: list[Argument] = Field(
        [], description="For jobs with none and no `#!` line. Unset: `sh`, or on Windows `powershell`."
    )
    default_timeout_sec: Seconds = Field(300, description="For jobs that name none.")
    max_timeout_sec: Seconds = Field(86_400, description="Longer timeouts are cut to this.")
    max_job_age_sec: Seconds = Field(3600, description="Older messages are rejected.")
    job_encryption: bool | None = Field(None, description="Seal replies always, or never. Unset: as the request was.")
    pong_platform: Disclosure = Field("family", description="How much a ping tells about the machine.")
    shutdown_grace_sec: Pause = Field(20, description="How long running jobs get after SIGTERM.")
    approval: Approval = Field("off", description="Hold jobs for the owner: all, or those that the judge flags.")
    approval_timeout_sec: Seconds = Field(86_400, description="A job held this long is rejected.")
    recipes: dict[Id, Recipe] = Field({}, description="Scripts that jobs can run by name.")
    folders: dict[Id, OfferedFolder] = Field({}, description="Your folders, offered as workspaces by name.")
    job_secrets: dict[SecretName, JobSecret] = Field(
        {}, description="Secrets that jobs can use and never see, by the variable that holds the placeholder."
    )
    allowed_download_hosts: list[str] = Field(
        [], description="Private or loopback hosts and networks that `script_url` and `files` may use."
    )


class SizeSettings(Section):
    """Sizes"""

    max_job_bytes: Positive = Field(4 * MIB, description="The largest message that is read.")
    max_script_bytes: Positive = Field(MIB, description="The largest script, or all of a runbook's together.")
    max_output_bytes: Positive = Field(100_000, description="Of each stream in a result: its head and its tail.")
    max_result_bytes: int = Field(5 * MIB, ge=4096, description="A larger reply is replaced by a short one.")
    max_output_file_bytes: Count = Field(MIB, description="All the files that one job brings home.")
    max_retained_bytes: int = Field(64 * MIB, ge=4096, description="Output kept on the box for one job.")
    max_download_bytes: Positive = Field(256 * MIB, description="All the files downloaded for one job.")
    max_queued_jobs: Positive = Field(1000, description="Jobs waiting or held. More are rejected.")
    max_state_bytes: Positive = Field(2 * GIB, description="Past this, the oldest jobs' output and texts are swept.")
    output_retention_days: Pause = Field(7, description="How long jobs, alerts and their records are kept.")
    max_workspaces: Count = Field(16, description="For each key.")
    max_workspace_bytes: Positive = Field(2 * GIB, description="For each workspace, with its `$HOME`.")
    workspace_retention_days: Seconds = Field(30, description="A workspace unused for this long is removed.")


class TransportSettings(Section):
    """Transports"""

    transports: list[Annotated[Id, BeforeValidator(_transport_name)]] = Field(
        ["email"], min_length=1, description="Of `email`, `file`, `nats`, `dtls`, `queues`, or an extension's name."
    )
    poll_interval_sec: Seconds = Field(20, description="Only where there is no push.")
    result_resend_backoff_sec: Seconds = Field(60, description="The first wait after a failed send. It then doubles.")
    result_stash_retention_sec: Seconds = Field(86_400, description="A reply unsent for this long is given up.")
    transport_file: FolderSettings = defaults_of(FolderSettings)
    transport_nats: NatsSettings = defaults_of(NatsSettings)
    transport_dtls: DtlsSettings = defaults_of(DtlsSettings)
    dtls_greeting: Disclosure = Field("family", description="How much the DTLS greeting tells about the machine.")
    transport_queues: QueueSettings = defaults_of(QueueSettings)


class MailSettings(Section):
    """Email"""

    mailbox_user: OptionalText = Field(None, description="The mailbox's address, which is also its login.")
    mailbox_password: Secret = Field(None, description="An app password.")
    imap_host: OptionalText = Field(None, description="Unset: the provider's, if the address tells which.")
    imap_port: Port = Field(993, description="143 uses STARTTLS; any other port, TLS from the start.")
    smtp_host: OptionalText = Field(None, description="Unset: the provider's, if the address tells which.")
    smtp_port: Port = Field(587, description="465 and 443 use TLS from the start; any other port, STARTTLS.")
    mail_tls_required: bool = Field(True, description="`false` allows a server that offers no TLS.")
    mail_send: Annotated[Literal["smtp", "append", "gmail", "graph"], Word] = Field(
        "smtp", description="How replies leave. All but `smtp` work where SMTP is blocked."
    )
    auth: Annotated[Literal["password", "oauth"], Word] = Field("password", description="`pigeon login` sets `oauth`.")
    oauth_provider: Annotated[Literal["google", "microsoft"] | None, Unset, Word] = Field(
        None, description="Unset: told from `imap_host`."
    )
    oauth_client_id: OptionalText = Field(None, description="Your app's id.")
    oauth_client_secret: Secret = Field(None, description="Your app's secret, if it has one.")
    oauth_refresh_token: Secret = Field(None, description="Written by `pigeon login`.")
    oauth_token_url: OptionalText = Field(None, description="Unset: the provider's. Set it for a single-tenant app.")
    box_address: Annotated[Address | None, Unset, Word] = Field(
        None, description="In a sender's config: the box's address, when `mailbox_user` is the sender's own mailbox."
    )
    mailbox_login_holders: list[str] | None = Field(
        None,
        description="Keys that were given this mailbox's login. While there is one, no mail counts as the owner's."
        " `pigeon key add` keeps it. Unset: every named key may have been.",
    )
    trusted_senders: list[Annotated[Address, Word]] = Field([], description="The owner's addresses.")
    require_trusted_sender: bool = Field(False, description="Jobs too must come from one of them and pass DMARC.")
    mail_authserv_id: OptionalText = Field(
        None, description="Your provider's name in `Authentication-Results`. Unset: the known provider's."
    )


class GuardSettings(Section):
    """Sandbox and disclosure"""

    security: Security = defaults_of(Security)
    backend: Annotated[Literal["auto", "portable"], Word] = Field(
        "auto", description="`portable` runs jobs on Linux as on other systems, with no sandbox. It is for testing."
    )
    allow_no_sandbox: bool = Field(
        False, description="Let the runner start on Windows, macOS or a BSD, where a job can do all that you can."
    )
    workspace_root: OptionalPath = Field(None, description="Changes beside this folder count as an escape.")
    protected_paths: list[AbsolutePath] = Field([], description="Changes to these count as an escape.")
    private_paths: list[AbsolutePath] = Field(
        [], description="Hidden from sandboxed jobs, even inside an offered folder. `pigeon agent init` adds its home."
    )
    max_result_view: Annotated[View, Word] = Field("full", description="The widest view that a job can get.")
    max_query_budget: Count = Field(8, description="Queries for each job.")
    max_queries_per_hour: Count = Field(0, description="Follow-up messages for each key. 0 is no limit.")
    redact_patterns_extra: dict[Id, Pattern] = Field({}, description="Your own families of secret, as RE2 patterns.")


class OracleSettings(Section):
    """The Oracle"""

    judge: Strictness = Field("off", description="`advisory` reports destructive commands; `enforce` rejects them.")
    oracle_mode: Annotated[Literal["llm", "deterministic"], Word] = Field(
        "llm", description="`deterministic` never calls a model."
    )
    oracle_opinion_mode: Annotated[Latitude, Word] = Field("repair", description="The most that a job can ask for.")
    oracle_opinion_predict: Annotated[Literal["requested", "always", "never"], Word] = Field(
        "requested", description="Whether a successful job's result carries the prediction."
    )
    oracle_opinion_repair: Annotated[Literal["rejudge", "refuse"], Word] = Field(
        "rejudge", description="With the judge enforcing: judge a repaired job again, or make no repair."
    )
    oracle_opinion_model: bool = Field(False, description="Add the local model's labelled note to opinions.")
    oracle_learning: bool = Field(True, description="Score predictions and learn from them.")
    oracle_learning_model: bool = Field(False, description="Let the local model propose lessons.")
    oracle_learning_promote_after: Positive = Field(2, description="Outcomes that confirm a model's lesson.")
    owner_instructions: OptionalText = Field(None, description="Standing instructions for the local model.")
    inference: Inference = defaults_of(Inference)


class WatchSettings(Section):
    """The watch"""

    remediation_mode: Annotated[Literal["off", "deterministic", "oracle"], Word] = Field(
        "deterministic", description="`off` only records and pages; `oracle` also lets the local model order a kill."
    )
    remediation_storm_ceiling: Positive = Field(
        64, description="More tasks than this in one job is a storm. If you write it, every process counts."
    )
    remediation_sample_sec: Seconds = Field(1, description="How often a running job is looked at.")
    remediation_oracle_timeout_sec: Seconds = Field(20, description="A slower answer is an abstention.")
    remediation_quarantine_max_jobs: Positive = Field(50, description="Past this, the oldest are archived.")
    remediation_quarantine_max_bytes: Positive = Field(512 * MIB, description="Past this, the oldest are archived.")
    sensors: dict[Id, Sensor] = Field({}, description="Sources of alerts, by name.")
    resources: Resources = defaults_of(Resources)
    local_signals: bool = Field(True, description="Take alerts from `local-inbox` and the loopback socket.")
    local_signal_port: Port = Field(39271, description="Opened only when a sensor is enabled. 0 is off.")
    local_wake_cooldown_sec: Pause = Field(900, description="The least time between two briefs about one sensor.")
    extensions_dir: OptionalPath = Field(None, description="Unset: `extensions` in `base_dir`.")
    extension_review: Strictness = Field("enforce", description="Whether an extension that fails review is refused.")
    extension_sources: Annotated[Literal["auto"] | bool, Word] = Field(
        "auto", description="Fetch extensions' declared sources. `auto`: only with a local model."
    )


class OwnerSettings(Section):
    """Paging, chat and metrics"""

    dri: Paging = defaults_of(Paging)
    chat: Chat = defaults_of(Chat)
    metrics: Metrics = defaults_of(Metrics)


class Settings(
    OwnerSettings,
    WatchSettings,
    OracleSettings,
    GuardSettings,
    MailSettings,
    TransportSettings,
    SizeSettings,
    JobSettings,
    IdentitySettings,
):
    @cached_property
    def keyring(self) -> Keyring:
        secrets = ({DEFAULT_KEY: self.shared_secret} if self.shared_secret else {}) | self.additional_secrets
        return Keyring(Key(name, secret.get_secret_value()) for name, secret in secrets.items())

    @property
    def sandboxed(self) -> bool:
        return self.security.modes.confinement == "enforce"

    @property
    def portable(self) -> bool:
        """Whether a runner on this machine would use the portable backend."""
        return self.backend == "portable" or not LINUX

    @property
    def interpreter(self) -> list[str]:
        # Without `allow_no_sandbox`, a config on Windows is a sender's, and its box is elsewhere.
        return self.default_interpreter or ["powershell" if WINDOWS and self.allow_no_sandbox else "sh"]

    @cached_property
    def real_base_dir(self) -> Path:
        """The state folder, with no link in its path."""
        return self.base_dir.resolve()

    @cached_property
    def extensions_folder(self) -> Path:
        return self.extensions_dir or self.base_dir / "extensions"

    def policy_for(self, key: Key) -> KeyPolicy:
        """Raises Rejection for a key that may do nothing."""
        policy = self.written_policy(key)
        if policy is None and self.key_policies_default_deny:
            raise Rejection("this key has no policy, and key_policies_default_deny is on", "policy")
        closed = [
            name
            for name, folder in self.folders.items()
            if folder.keys is not None and not any(key.answers_to(listed) for listed in folder.keys if listed)
        ]
        return (policy or _no_policy()).without_folders(closed)

    def check_may_send_jobs(self, key: Key) -> None:
        """Raises Rejection for a key that may do nothing, or only file alerts."""
        if (kinds := self.policy_for(key).allowed_kinds) is not None and set(kinds) <= {"sensor_alert"}:
            raise Rejection("this key may not send jobs or ask about them (allowed_kinds)", "policy")

    def view_ceiling(self, key: Key) -> View:
        """The widest view that this key's jobs get."""
        policy = self.written_policy(key)
        return (policy and policy.max_result_view) or self.max_result_view

    def secrets_of(self, key: Key) -> dict[str, JobSecret]:
        """The secrets that this key's jobs may use, by name."""
        names = policy.allowed_secrets if (policy := self.written_policy(key)) else ()
        return {name: secret for name, secret in self.job_secrets.items() if name in names}

    def is_readable(self, key: Key) -> bool:
        policy = self.written_policy(key)
        return policy is not None and policy.readable

    def written_policy(self, key: Key) -> KeyPolicy | None:
        if any(key.answers_to(sensor.key_id) for sensor in self.sensors.values()):
            return KeyPolicy(allowed_kinds=["sensor_alert"])
        return next((policy for name, policy in self.key_policies.items() if key.answers_to(name)), None)

    def without_keys(self) -> "Settings":
        """What a transport is given."""
        return self.replacing({"shared_secret": None, "additional_secrets": {}, "job_secrets": {}})

    def replacing(self, changes: dict[str, Any]) -> "Settings":
        # Not `model_copy`, which would carry the cached keyring along.
        return Settings.model_construct(**{name: getattr(self, name) for name in Settings.model_fields} | changes)


@cache
def _no_policy() -> KeyPolicy:
    return KeyPolicy(allow_dangerous_env=True)
