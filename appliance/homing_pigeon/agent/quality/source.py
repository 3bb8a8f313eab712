"""A copy in memory of the code that may be repaired, and the rules for what a patch may do to it."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, Field

from homing_pigeon.agent.quality.settings import RepairSettings
from homing_pigeon.errors import ConfigError, PigeonError
from homing_pigeon.protocol.fields import file_name
from homing_pigeon.sender.transfer import exclusion
from homing_pigeon.text import printable
from homing_pigeon.workspaces.changes.diff import diff_file
from homing_pigeon.workspaces.changes.versions import Change, Version
from homing_pigeon.workspaces.nofollow import open_nofollow
from homing_pigeon.workspaces.plain_text import is_text

MAX_FILES = 5000
MAX_BYTES = 32 * 1024 * 1024
MAX_SHOWN_BYTES = 100_000

# Tests, and the files that decide which tests run. They are matched in lower case.
_TEST_GLOBS = (
    *("{test,tests,spec,specs,__tests__,testdata,fixtures}", "{test,tests}.*", "test[_-]*", "*[_.-]{test,spec}.*"),
    *("conftest.py", "pytest.ini", "tox.ini", "setup.cfg", "pyproject.toml", "package.json", "makefile"),
    "{jest,vitest}.config.*",
)


class CandidateRejected(PigeonError):
    """The model's test or patch broke a rule, or did not prove itself."""


class TextEdit(BaseModel):
    path: str
    old: str = Field(description="Text that occurs exactly once in the file.")
    new: str


@dataclass(frozen=True)
class SourceCopy:
    settings: RepairSettings
    files: Mapping[str, bytes]
    executable: frozenset[str]

    def tests(self) -> list[str]:
        """The existing tests: those with the usual names, the owner's `protected`, and what the commands name."""
        usual, listed = exclusion(_TEST_GLOBS), exclusion(self.settings.protected)
        commands = f"{self.settings.test_command} {self.settings.regression_command}"
        named = {word.removeprefix("./") for word in re.split(r"""[\s;&|()<>='"]+""", commands)}
        return [path for path in self.files if usual(path.lower()) or listed(path) or path in named]

    def editable(self) -> list[str]:
        allowed, tests = exclusion(self.settings.editable), set(self.tests())
        return [
            path for path, content in self.files.items() if allowed(path) and path not in tests and is_text(content)
        ]

    def shown(self) -> dict[str, dict[str, str]]:
        """What the model reads: every editable file, and as many of the tests as then fit."""
        editable, tests = self.editable(), []
        room = MAX_SHOWN_BYTES - sum(len(self.files[path]) for path in editable)
        if room < 0 or not editable:
            raise ConfigError(
                f"quality.repair.editable must match text files that are not tests, of {MAX_SHOWN_BYTES} bytes at most"
                f" in all. It matches {len(editable)}, of {MAX_SHOWN_BYTES - room} bytes."
            )
        for path in self.tests():
            if len(self.files[path]) <= room and is_text(self.files[path]):
                tests.append(path)
                room -= len(self.files[path])
        groups = {"editable_files": editable, "existing_tests": tests}
        return {name: {path: _text(self.files[path]) for path in paths} for name, paths in groups.items()}

    def patched(self, edits: Sequence[TextEdit]) -> dict[str, bytes]:
        """The new content of each file that the edits change. Raises CandidateRejected."""
        editable, changed = set(self.editable()), dict[str, bytes]()
        for edit in edits:
            if edit.path not in editable:
                raise CandidateRejected(f"The patch touches {edit.path}, which is a test or is not editable.")
            content = changed.get(edit.path, self.files[edit.path])
            old, new = reviewable(edit.old), reviewable(edit.new)
            if b"\r\n" in content:
                old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
            if not old or content.count(old) != 1:
                raise CandidateRejected(f"The patch replaces text that does not occur exactly once in {edit.path}.")
            changed[edit.path] = content.replace(old, new)
        return {path: content for path, content in changed.items() if content != self.files[path]}

    def diff(self, changed: Mapping[str, bytes]) -> str:
        """A unified diff that `git apply` and `patch -p1` take."""
        parts = []
        for path, new in changed.items():
            mode, old = 0o755 if path in self.executable else 0o644, self.files.get(path)
            before, after = (Version("file", mode, content=sha256(side).hexdigest()) for side in (old or b"", new))
            parts.append(diff_file(Change(path, None if old is None else before, after), old or b"", new).text)
        return "".join(parts)


def reviewable(text: str) -> bytes:
    """The model's text as a file's content. Raises CandidateRejected if it could look like other text to a reviewer."""
    if printable(text := text.replace("\r\n", "\n")) != text:
        raise CandidateRejected("The model's text holds control or invisible characters, which a review could miss.")
    return text.encode()


def copy_source(folder: Path, settings: RepairSettings, home: Path, secrets: Collection[str]) -> SourceCopy:
    """Read the folder. Jobs may have written it, so links are left out. Raises ConfigError if it is unfit to send."""
    folder, files, executable, room = folder.resolve(), dict[str, bytes](), set(), MAX_BYTES
    if home.is_relative_to(folder) and (
        home == folder or not exclusion(settings.exclude)(home.relative_to(folder).as_posix())
    ):
        raise ConfigError("quality.repair.folder holds the agent's home, which no job may see. Name another folder.")
    advice = "Add to quality.repair.exclude, or name another folder."
    try:
        for path in _plain_files(folder, settings.exclude):
            with open_nofollow(folder, file_name(path)) as file:
                files[path] = file.read(room + 1)
                if os.fstat(file.fileno()).st_mode & 0o100:
                    executable.add(path)
            if (room := room - len(files[path])) < 0 or len(files) > MAX_FILES:
                raise ConfigError(f"{folder} holds over {MAX_FILES} files or {MAX_BYTES >> 20} MiB. {advice}")
            if any(secret.encode() in files[path] for secret in secrets):
                raise ConfigError(f"{folder / path} holds one of the agent's keys, which no job may see. {advice}")
    except (OSError, ValueError) as error:
        raise ConfigError(f"{folder} cannot be copied: {error}. {advice}") from None
    return SourceCopy(settings, files, frozenset(executable))


def _plain_files(folder: Path, exclude: Sequence[str]) -> Iterator[str]:
    excluded, pending = exclusion(exclude), [""]
    while pending:
        for entry in sorted(os.scandir(folder / (above := pending.pop())), key=lambda entry: entry.name):
            if excluded(path := above + entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{path}/")
            elif entry.is_file(follow_symlinks=False):
                yield path


def _text(content: bytes) -> str:
    return content.decode(errors="replace").replace("\r\n", "\n")
