"""What one key may ask for. A constraint that is written is enforced."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr

from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import Address, FileKind, Kind, Seconds, ServiceKind, Sha384, View, Word
from homing_pigeon.protocol.messages import Job

Approval = Annotated[Literal["off", "flagged", "always"], Word]

# Variables that make an interpreter or the loader run code that is not in the script.
DANGEROUS_ENV = (
    *("LD_*", "DYLD_*", "GCONV_PATH", "GLIBC_TUNABLES", "PATH", "HOME", "IFS", "ENV", "CDPATH", "ZDOTDIR"),
    *("BASH_*", "BASHOPTS", "SHELLOPTS", "PS4", "PROMPT_COMMAND", "PERL5*", "PERLLIB", "RUBYOPT", "RUBYLIB"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONWARNINGS", "PYTHONBREAKPOINT"),
    *("NODE_OPTIONS", "NODE_PATH", "*JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "GIT_CONFIG*", "GIT_SSH*", "GIT_EXEC_PATH"),
)
_FILE_KINDS, _SERVICE_KINDS = get_args(FileKind), get_args(ServiceKind)
_SCRIPT_KINDS = ("exec", "runbook", "start_service")
_SPECIAL = re.compile(r"(?<![^/ ])-.*|[^\w./-]")


def matches_whole(pattern: str, text: str) -> bool:
    """Whether a pattern matches all of a text.

    The pattern is the owner's but the text is a sender's, so the match takes linear time.
    """
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.fullmatch(pattern, text, options) is not None
    except re2.error:
        raise ValueError("not a valid RE2 regular expression") from None


def _compiles(pattern: str) -> str:
    matches_whole(pattern, "")
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


class KeyPolicy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    allowed_kinds: list[Annotated[Kind, Word]] | None = Field(None, description="Kinds of job that it may send.")
    allowed_interpreters: list[str | list[str]] | None = Field(
        None, description="A name allows that program with no flags; a list allows exactly that command."
    )
    max_timeout_sec: Seconds | None = Field(None, description="The longest timeout that it may ask for.")
    allowed_script_sha384: list[Sha384] | None = Field(
        None, description="Only these scripts run, with no interpreter, env, files or workspace that is not listed."
    )
    allowed_env: list[str] | None = Field(None, description="Variables that it may set. `*` is a wildcard.")
    denied_env: list[str] = Field([], description="Variables that it may not set.")
    allow_dangerous_env: bool = Field(False, description="Allow variables that inject code, such as `LD_PRELOAD`.")
    allowed_files: list[str] | None = Field(None, description="File names that it may send. `*` is a wildcard.")
    allow_file_urls: bool = Field(True, description="Whether it may have the runner download files and scripts.")
    max_args: int | None = Field(None, ge=0, description="The most arguments that a job may have.")
    args_pattern: Pattern | None = Field(None, description="Each argument must match this whole.")
    allowed_recipes: list[str] | None = Field(
        None, description="Recipes that it may run. Unless `allowed_kinds` says more, it can then run nothing else."
    )
    allowed_workspaces: list[str] | None = Field(
        None, description="Workspaces and offered folders that it may use. Unset: any, unless it can run only recipes."
    )
    allowed_outputs: list[str] | None = Field(
        None, description="Files that it may bring home. `*` is a wildcard. Unset: any, unless it can run only recipes."
    )
    allowed_hosts: list[str] = Field([], description="Hosts that its jobs may reach, besides those of the box.")
    may_ask: bool = Field(False, description="It may ask you for more hosts, with `request_access`.")
    allowed_secrets: list[str] = Field([], description="The names of the `job_secrets` that its jobs may use.")
    max_services: int = Field(0, ge=0, le=64, description="Services that it may keep running at once.")
    max_running: int | None = Field(None, ge=1, description="Its jobs that run at once. More wait.")
    max_queued: int | None = Field(None, ge=1, description="Its jobs that wait or are held. More are rejected.")
    max_jobs_per_hour: int | None = Field(
        None, ge=1, le=10**9, description="Its jobs that are accepted in any hour. More are rejected."
    )
    max_result_view: Annotated[View, Word] | None = Field(
        None, description="Replaces the box's `max_result_view` for this key, whether it is wider or narrower."
    )
    approval: Approval | None = Field(None, description="Replaces the box's `approval` for this key.")
    readable: bool = Field(
        False,
        description="It may send signed, unsealed messages, and gets the replies to those as plain lines."
        " The mail provider can read both.",
    )
    notify: Annotated[Address | None, Word] = Field(
        None, description="The one address that is told when a mail that names this key does not verify."
    )

    _closed_folders: frozenset[str] = PrivateAttr(frozenset())

    def without_folders(self, names: Sequence[str]) -> "KeyPolicy":
        """The same policy, refusing these folders, which are offered to other keys only."""
        if not names:
            return self
        policy = self.model_copy()
        policy._closed_folders = frozenset(names)
        return policy

    def allows_kind(self, kind: object) -> bool:
        """Whether the key may send this kind of job.

        A key that is held to certain programs gets the file jobs only if `allowed_kinds` names them.
        """
        if kind == "box_info" and self.allows_kind("ping"):
            return True
        if kind == "request_access":
            return self.may_ask
        if kind in _SERVICE_KINDS:
            if not self.max_services:
                return False
            kind = "start_service"  # a key that may start one may read and stop it
        if self.allowed_kinds is not None:
            return kind in self.allowed_kinds
        if kind in _FILE_KINDS and (self.allowed_script_sha384, self.allowed_interpreters) != (None, None):
            return False
        return self.allowed_recipes is None or kind in ("recipe", "ping")

    def allows_recipe(self, name: str) -> bool:
        return self.allows_kind("recipe") and is_listed(name, self._or_pinned(self.allowed_recipes))

    @property
    def runs_own_scripts(self) -> bool:
        """Whether it may choose what runs. A key that may not gets only the workspaces and outputs that are named."""
        return self.allowed_script_sha384 is None and any(map(self.allows_kind, _SCRIPT_KINDS))

    def allows_workspace(self, name: str) -> bool:
        listed = is_listed(name, self._or_nothing_if_restricted(self.allowed_workspaces))
        return listed and name not in self._closed_folders

    def check_folder(self, name: str) -> None:
        """Raise Rejection if this is a folder that is offered to other keys only."""
        _require(name not in self._closed_folders, f"use the workspace {name} (folders.{name}.keys)")

    def check_workspace(self, name: str) -> None:
        self.check_folder(name)
        _require(self.allows_workspace(name), f"use the workspace {name} (allowed_workspaces)")

    def check_file(self, name: str) -> None:
        allowed = is_listed_file(name, self._or_pinned(self.allowed_files))
        _require(allowed, f"send the file {name} (allowed_files{wildcard_hint(name)})")

    def check_outputs(self, names: Iterable[str], workspace: str | None = None) -> None:
        """A recipe may run in a `workspace` that the key cannot use itself. From there it gets only what is named."""
        allowed = self._or_nothing_if_restricted(self.allowed_outputs)
        if allowed is None and workspace and not self.allows_workspace(workspace):
            allowed = []
        for name in names:
            _require(is_listed(name, allowed), f"bring home the file {name} (allowed_outputs)")

    def check_kind(self, kind: object, key_name: str = "NAME") -> None:
        fix = f"the owner could run: pigeon config set key_policies.{shlex.quote(key_name)}"
        _require(kind != "request_access" or self.may_ask, f"ask for hosts; {fix}.may_ask true")
        is_service = kind in _SERVICE_KINDS
        _require(not is_service or self.max_services > 0, f"run services; {fix}.max_services 1")
        _require(self.allows_kind(kind), f"send jobs of kind {str(kind)[:40]!r} (allowed_kinds)")

    def check(self, job: Job, default_interpreter: Sequence[str]) -> None:
        """Raise Rejection unless the key may send this job, as far as that can be told before any download."""
        self.check_kind(job.kind)
        if job.kind in ("ping", "box_info", "request_access"):
            return
        if job.kind == "recipe":
            _require(self.allows_recipe(job.recipe or ""), f"run the recipe {job.recipe} (allowed_recipes)")
        elif job.kind in _SCRIPT_KINDS and not _script_may_name_interpreter(job):
            self.check_interpreter(job.interpreter or default_interpreter, default_interpreter)
        _require(
            self.max_timeout_sec is None or (job.timeout_sec or 0) <= self.max_timeout_sec,
            f"ask for a timeout over {self.max_timeout_sec} s (max_timeout_sec)",
        )
        _require(self.max_args is None or len(job.args) <= self.max_args, f"pass over {self.max_args} args (max_args)")
        for arg in job.args if self.args_pattern is not None else ():
            _require(matches_whole(self.args_pattern or "", arg), f"pass the argument {arg[:80]!r} (args_pattern)")
        self._check_surroundings(job)

    def check_interpreter(self, command: Sequence[str], default_interpreter: Sequence[str]) -> None:
        allowed = self.allowed_interpreters
        if allowed is None and self.allowed_script_sha384 is not None:
            allowed = [list(default_interpreter)]  # or `sh -c anything` would run beside the pinned script
        commands = [[entry] if isinstance(entry, str) else entry for entry in allowed or ()]
        _require(
            allowed is None or list(command) in commands,
            f"use the interpreter {' '.join(command)[:80]!r} (allowed_interpreters)",
        )

    def check_scripts(self, scripts: Iterable[bytes]) -> None:
        for script in scripts if self.allowed_script_sha384 is not None else ():
            digest = hashlib.sha384(script).hexdigest()
            _require(digest in (self.allowed_script_sha384 or ()), "run this script (allowed_script_sha384)")

    def _or_pinned(self, allowed: list[str] | None) -> list[str] | None:
        """An allow-list, or an empty one if it is unset and the key is held to certain scripts."""
        return [] if allowed is None and self.allowed_script_sha384 is not None else allowed

    def _or_nothing_if_restricted(self, allowed: list[str] | None) -> list[str] | None:
        return [] if allowed is None and not self.runs_own_scripts else allowed

    def _check_surroundings(self, job: Job) -> None:
        for name in job.env:
            _require(is_listed(name, self._or_pinned(self.allowed_env)), f"set {name} (allowed_env)")
            _require(
                not is_listed(name.upper(), [denied.upper() for denied in self.denied_env]), f"set {name} (denied_env)"
            )
            _require(
                self.allow_dangerous_env or not is_listed(name, DANGEROUS_ENV), f"set {name} (allow_dangerous_env)"
            )
        for file in job.files:
            self.check_file(file.name)
        _require(not job.cwd or self.allowed_script_sha384 is None, "choose a cwd (allowed_script_sha384)")
        downloads = job.script_url or any(file.url for file in job.files)
        _require(self.allow_file_urls or not downloads, "have the runner download anything (allow_file_urls)")
        if job.kind == "recipe":
            return  # a recipe can name a workspace and outputs of its own, so its kind checks those
        if job.workspace:
            self.check_workspace(job.workspace)
        if job.workspace or self.allowed_outputs is not None:  # a new folder holds only what the job itself made
            self.check_outputs(job.outputs)


def _script_may_name_interpreter(job: Job) -> bool:
    """Whether the script may have a `#!` line. If so, the interpreter is checked once that has been read."""
    return job.kind != "runbook" and not job.interpreter and bool(job.script_url or "#!" in (job.script or "")[:3])


def is_listed(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def is_listed_file(name: str, patterns: Sequence[str] | None) -> bool:
    """Like `is_listed`, for the name of a sent file, which the owner's script may hand to a shell or a program.

    A wildcard stands only for letters, digits and `._-/`, and never for a `-` that starts a name.
    """
    return patterns is None or any(
        name == pattern or (fnmatchcase(name, pattern) and all(mark in pattern for mark in _SPECIAL.findall(name)))
        for pattern in patterns
    )


def wildcard_hint(name: str) -> str:
    return "; a wildcard there stands for no space, punctuation or leading -" if _SPECIAL.search(name) else ""


def _require(allowed: bool, action: str) -> None:
    if not allowed:
        raise Rejection(f"this key may not {action}", "policy")
