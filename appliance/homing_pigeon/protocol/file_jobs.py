"""The members of the jobs that read, change and move a workspace's files."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from homing_pigeon.protocol.fields import MAX_PATH_BYTES, Base64, FileName, Id, RelativePath, Sha384, Text
from homing_pigeon.protocol.messages import Job, Message

MAX_BATCH = 2000  # entries or pieces in one message
_LARGEST = 2**63 - 1

Offset = Annotated[int, Field(ge=0, le=_LARGEST)]
Ordinal = Annotated[int, Field(ge=1, le=_LARGEST)]


class FileJob(Job):
    """A job that works on a workspace's files and runs no program."""

    workspace: Id

    @model_validator(mode="after")
    def _runs_nothing(self) -> Self:
        self.refuse_members()
        return self


class ReadFile(FileJob):
    path: FileName
    offset: Offset = 1  # 0 is taken as 1
    limit: Ordinal | None = None
    max_chars: Ordinal | None = None


class WriteFile(FileJob):
    path: FileName
    text: Text

    @field_validator("path", mode="before")
    @classmethod
    def _names_no_folder(cls, path: object) -> object:
        if isinstance(path, str) and path.endswith("/"):
            raise ValueError("name a file, with no / at its end; its folders are made as needed")
        return path


class EditFile(FileJob):
    path: FileName
    old: Text = Field(min_length=1)
    new: Text = ""
    replace_all: bool = False


class ListFiles(FileJob):
    path: RelativePath = ""
    glob: Text = Field("", max_length=1000)
    max_chars: Ordinal | None = None


class SearchFiles(ListFiles):
    pattern: Text = Field(min_length=1, max_length=2000)


class ListTree(FileJob):
    after: Offset = 0


class Piece(Message):
    path: FileName
    offset: Offset = 0
    length: Offset


class GetFiles(FileJob):
    pieces: list[Piece] = Field(max_length=MAX_BATCH)


class TreeEntry(Message):
    """A file, folder or link in a tree that is being moved."""

    path: FileName
    type: Literal["file", "folder", "link"]
    mode: int = Field(0o644, ge=0, le=0o777)
    mtime_ns: Offset | None = None
    size: Offset = 0
    sha384: Sha384 | None = None
    target: Text | None = Field(None, min_length=1, max_length=MAX_PATH_BYTES, pattern=r"^[^\x00]*$")

    @model_validator(mode="after")
    def _link_has_a_target(self) -> Self:
        if (self.type == "link") != (self.target is not None):
            raise ValueError("a link needs a target, and nothing else takes one")
        return self


class SentEntry(TreeEntry):
    """An entry with, if it is a file, the piece of it that starts at `offset`."""

    offset: Offset = 0
    content: Base64 = Field(b"", alias="content_b64", exclude=True)  # a card shows the digest in its place

    @model_validator(mode="after")
    def _piece_fits(self) -> Self:
        if self.type == "file" and (self.sha384 is None or self.offset + len(self.content) > self.size):
            raise ValueError("a file needs its sha384, and a size that its piece does not pass")
        return self


class PutFiles(FileJob):
    entries: list[SentEntry] = Field(max_length=MAX_BATCH)


class ShowChanges(FileJob):
    target_job_id: Id | None = None
    path: RelativePath = ""
    max_chars: Ordinal | None = None


class Undo(FileJob):
    target_job_id: Id
