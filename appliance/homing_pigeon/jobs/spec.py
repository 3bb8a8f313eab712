"""`JobSpec`: a job as it will run, under one key's policy and one snapshot of the settings.

The policy check, the approval card, the approval's digest and the executor all read this one value. The card is made
from the labels on its fields, so a field that has an effect cannot be left off the card.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from homing_pigeon.config.job_secrets import JobSecret
from homing_pigeon.config.sections import OfferedFolder
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import Program
from homing_pigeon.jobs.shebang import interpreter_for
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import View
from homing_pigeon.protocol.messages import InputFile, Job, Step
from homing_pigeon.protocol.policy import KeyPolicy
from homing_pigeon.store.principals import Principal


def _labelled(label: str, default: Any = None) -> Any:
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata={"label": label})
    return field(default=default, metadata={"label": label})


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    # What it was resolved from.
    job: Job
    principal: Principal
    policy: KeyPolicy
    settings: Settings

    # What has an effect. The card shows the programs in full, and each other field under its label.
    programs: tuple[Program, ...] = ()  # in the order that they run; empty until a `script_url` is downloaded
    kind: str = _labelled("Kind")
    recipe: str | None = _labelled("Recipe")
    script_url: str | None = _labelled("Downloads its script from")
    script_sha384: str | None = _labelled("Script's SHA-384")
    interpreter: tuple[str, ...] = _labelled("Interpreter", ())
    args: tuple[str, ...] = _labelled("Arguments", ())
    steps: Sequence[Step] = _labelled("Step", [])
    timeout_sec: float = _labelled("Timeout in seconds")
    workspace: str | None = _labelled("Workspace")
    cwd: str = _labelled("Starts in the folder", "")
    folder: OfferedFolder | None = _labelled("Your folder")
    open_network: bool = _labelled("Shares this machine's network", False)
    hosts: Sequence[str] = _labelled("May reach", [])  # those in the settings, and those granted to its key
    secrets: Mapping[str, JobSecret] = _labelled("May use the secret", {})
    wanted_hosts: Sequence[str] = _labelled("Asks to reach", [])
    warnings: Sequence[str] = _labelled("WARNING", [])
    reason: str = _labelled("Its reason, in its own words", "")
    env: Mapping[str, str] = _labelled("Variable", {})
    files: Sequence[InputFile] = _labelled("File", [])
    members: Mapping[str, Any] = _labelled("Member", {})  # those that its kind's model adds to `Job`
    outputs: Sequence[str] = _labelled("Takes away the file", [])
    view: View = _labelled("View of its output")
    queries: Sequence[Any] = _labelled("Query", [])
    reply_to: str | None = _labelled("Sends its result to")
    proposed_by: str | None = _labelled("Proposed in an UNSIGNED mail from")

    @property
    def approval(self) -> str:
        return "always" if self.proposed_by or self.wanted_hosts else self.policy.approval or self.settings.approval

    @property
    def listed_hosts(self) -> list[str]:
        """The hosts that the settings allow this key, without any grant."""
        return [*self.settings.security.confinement.allowed_hosts, *self.policy.allowed_hosts]

    @property
    def needs_proxy(self) -> bool:
        """Whether it gets a proxy even with no hosts. A key that may ask must learn which hosts were refused."""
        return self.policy.may_ask or bool(self.secrets)

    @property
    def interpreter_is_owners_choice(self) -> bool:
        return self.recipe is not None or list(self.interpreter) == self.settings.interpreter

    @property
    def keeps_home(self) -> bool:
        """Whether it gets its key's lasting $HOME. Recipes and pinned scripts do not: its files can run code."""
        return bool(self.programs) and self.recipe is None and self.policy.runs_own_scripts

    @property
    def may_list_workspace(self) -> bool:
        """Whether its key could list the workspace by itself. If not, a result names no file that changed there."""
        policy = self.policy
        can_look = not self.programs or policy.runs_own_scripts or policy.allows_kind("list_files")
        return can_look and policy.allows_workspace(self.workspace or "")

    def was_resolved_from(self, principal: Principal, settings: Settings, granted_hosts: Sequence[str]) -> bool:
        """Whether resolving its request with these would give this very job."""
        same_hosts = list(self.hosts) == [*self.listed_hosts, *granted_hosts]
        return self.settings is settings and self.principal == principal and same_hosts

    def with_script(self, script: bytes, *, interpreter_is_named: bool) -> "JobSpec":
        """This job with its one script, whose `#!` line chooses the interpreter if none is named."""
        interpreter = self.interpreter
        if not interpreter_is_named:
            interpreter = interpreter_for(script, interpreter, None if self.recipe else self.policy)
        return replace(self, interpreter=interpreter, programs=(Program(interpreter, script, self.args),))

    def before_download(self) -> "JobSpec":
        """This job as it stood before its `script_url` was downloaded."""
        return replace(self, programs=(), interpreter=tuple(self.job.interpreter or self.settings.interpreter))

    def program(self, script: bytes, *, is_check: bool = False) -> Program:
        return Program(self.interpreter, script, self.args, is_check)

    def check_programs(self, programs: Sequence[Program]) -> None:
        """Raise Rejection unless these may run. It is called again after a download and after a repair."""
        if sum(len(program.script) for program in programs) > (most := self.settings.max_script_bytes):
            raise Rejection(f"its script is over max_script_bytes ({most}); send data as files")
        if self.recipe is None:
            self.policy.check_scripts(program.script for program in programs)
            for program in programs:
                self.policy.check_interpreter(program.interpreter, self.settings.interpreter)
