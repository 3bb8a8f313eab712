"""The shapes of requests. Unknown members are ignored, and `null` means absent."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from homing_pigeon.protocol.fields import (
    Address,
    Argument,
    Base64,
    EnvName,
    FileName,
    HttpsUrl,
    Id,
    Kind,
    Latitude,
    RelativePath,
    Seconds,
    Sha384,
    View,
)

MAX_FILES = 512
MAX_OUTPUTS = 8
MAX_STEPS = 64
MAX_QUERIES = 64


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, members: Any) -> Any:
        return {k: v for k, v in members.items() if v is not None} if isinstance(members, dict) else members


class InputFile(Message):
    name: FileName
    url: HttpsUrl | None = None
    content: Base64 | None = Field(None, alias="content_b64")
    sha384: Sha384 | None = None
    executable: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.content is None):
            raise ValueError("give either url or content_b64")
        return self


class Step(Message):
    name: str = Field(min_length=1, max_length=200)
    run: str
    check: str | None = None
    timeout_sec: Seconds | None = None


class ResultPolicy(Message):
    view: View = "full"
    queries: list[Any] = Field(
        default_factory=list, max_length=MAX_QUERIES
    )  # a bad query gets its own answer, not a rejection
    query_budget: int | None = Field(None, ge=0)


class Job(Message):
    job_id: Id
    kind: Kind
    script: str | None = None
    script_url: HttpsUrl | None = None
    script_sha384: Sha384 | None = None
    interpreter: list[Argument] | None = Field(None, min_length=1, max_length=64)
    args: list[Argument] = Field(default_factory=list, max_length=1024)
    env: dict[EnvName, Argument] = Field(default_factory=dict, max_length=256)
    timeout_sec: Seconds | None = None
    files: list[InputFile] = Field(default_factory=list, max_length=MAX_FILES)
    outputs: list[FileName] = Field(default_factory=list, max_length=MAX_OUTPUTS)
    workspace: Id | None = None
    make_workspace: bool = True
    cwd: RelativePath = ""
    steps: list[Step] = Field(default_factory=list, max_length=MAX_STEPS)
    recipe: Id | None = None
    reply_to: Address | None = None
    result_policy: ResultPolicy = Field(default_factory=ResultPolicy)
    oracle_opinion: Latitude | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, members: Any) -> Any:
        """Senders that fill in a template leave these empty when they do not mean them."""
        optional = ("script_url", "script_sha384", "reply_to", "workspace")
        kept = {name: value for name, value in members.items() if not (name in optional and value == "")}
        return kept if kept.get("kind") == "recipe" else kept | {"recipe": None}  # a stray one must not name the job

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        has_script = self.script is not None or self.script_url is not None
        if self.kind == "exec" and not has_script:
            raise ValueError("an exec job needs script or script_url")
        if self.kind == "runbook" and (has_script or self.script_sha384 or not self.steps):
            raise ValueError("a runbook needs steps, and takes no script")
        if self.kind == "recipe" and (has_script or self.interpreter or self.env or self.steps or not self.recipe):
            raise ValueError("a recipe job needs recipe, and takes no script, steps, interpreter or env")
        if self.cwd and (self.kind == "recipe" or not self.workspace):
            raise ValueError("cwd names a folder of a workspace, so it needs workspace; a recipe takes none")
        return self

    @model_validator(mode="after")
    def _files_do_not_collide(self) -> Self:
        names = {file.name for file in self.files}
        folders = {name[:index] for name in names for index, letter in enumerate(name) if letter == "/"}
        if len(names) < len(self.files) or names & folders:
            raise ValueError("two files have the same name, or one is named like another's folder")
        return self

    def refuse_members(self, *others: str) -> None:
        """For a kind that runs no program: raise ValueError if a member for programs, or one of `others`, is set."""
        for_programs = ("script", "script_url", "interpreter", "args", "env", "steps", "files", "outputs", "cwd")
        if stray := [name for name in (*for_programs, *others) if getattr(self, name)]:
            raise ValueError(f"a {self.kind} job takes no {' or '.join(stray)}")


class Query(Message):
    query_id: Id
    job_id: Id
    queries: list[Any] = Field(max_length=MAX_QUERIES)
