"""Tracks the files that a job reads, writes, links and downloads, without touching any of them."""

import base64
import binascii
import posixpath

from homing_pigeon.execution.builder import WORKDIR
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.judge.flow import CWD, DOWNLOAD, ShellVisitor, unknown_output
from homing_pigeon.oracle.judge.installers import fetches_official_installer
from homing_pigeon.oracle.judge.ownership import Folders, PathResolver
from homing_pigeon.oracle.judge.rules.git import folder_cloned
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options
from homing_pigeon.oracle.syntax.parser import decode
from homing_pigeon.oracle.syntax.tree import TooComplex
from homing_pigeon.workspaces.workdir import JOB_HOME

_MOST_FILE = 4 << 20
_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class FileVisitor(ShellVisitor):
    """A shell visitor with a model of the job's files, and of the commands that move text between them."""

    def __init__(self, program: Program, environment: JobEnvironment, folders: Folders) -> None:
        super().__init__()
        self._environment = environment
        self._text = decode(program.script)
        self._files = {posixpath.join(environment.cwd, program.file_name): self._text}
        # In the sandbox, /work may be a link to an offered folder's own path.
        self._work = environment.resolve(WORKDIR) if environment.sandboxed else WORKDIR
        self._own_folders = (environment.cwd, self._work, JOB_HOME) if environment.sandboxed else (environment.cwd,)
        self._links: dict[str, str] = {}
        home = places.absolute(environment.env.get("HOME", environment.cwd), "/")
        # Where a job's own folder doubles as its home, clearing that folder is ordinary.
        self._resolver = PathResolver(self._locate, JOB_HOME if home == environment.cwd else home, folders, environment)
        self.variables = {name: [value] for name, value in environment.env.items()}
        self.variables |= {CWD: [environment.cwd], "IFS": [" \t\n"], "HOME": [self._resolver.home]}

    def read(self, path: str) -> str:
        path = self._locate(path)
        if path not in self._files:
            return DOWNLOAD if path.startswith(("/dev/tcp/", "/dev/udp/")) else self._supplied_file(path)
        return self._files[path]

    def write(self, path: str, content: str, append: bool) -> None:
        lost = self._resolver.overwritten([path])
        if lost and (not append or lost == "a block device"):
            self.add_objection("A redirection", f"overwrite {lost}")
        elif not content and not append and (lost := self._resolver.removed([path], recursive=False)):
            self.add_objection("A redirection", f"empty {lost}")
        self._save(path, content, append)

    def _locate(self, path: str) -> str:
        """Make a path absolute, through the links that the job made.

        A path with an unknown start may be in any folder, so it counts as none of those that we guard.
        """
        located = places.absolute(path, f"/{UNKNOWN}/{UNKNOWN}" if path.startswith(UNKNOWN) else self.scalar(CWD))
        if f"{located}/".startswith(f"{WORKDIR}/"):
            located = self._work + located.removeprefix(WORKDIR)
        for link, target in self._links.items():
            if located.startswith(f"{link}/") or (located == link and (path.endswith("/") or places.is_disk(target))):
                return places.absolute(target + located[len(link) :], "/")
        return located

    def _save(self, path: str, content: str, append: bool = False) -> None:
        if (path := self._locate(path)) != "/dev/null":
            before = self._files.get(path, "") if append else ""
            self.budget.spend((len(before) >> 12) + (len(content) >> 6))
            self._files[path] = before + content

    def _supplied_file(self, path: str, from_disk: bool = False) -> str:
        """The text of a file that came with the job or, with `from_disk`, of one in the job's folder or its home."""
        name = path.removeprefix(f"{self._environment.cwd}/")
        if (content := self._environment.staged.get(name)) is not None:
            self.budget.spend(len(content) >> 12)
            return decode(content)
        is_own = any(path.startswith(f"{folder}/") for folder in self._own_folders)
        found = self._environment.read(path, _MOST_FILE + 1) if from_disk and is_own else None
        if found is None or b"\0" in found[:128]:
            return UNKNOWN
        if len(found) > _MOST_FILE:
            raise TooComplex(f"runs a script of more than {_MOST_FILE >> 20} MiB")
        self.budget.spend(len(found) >> 12)
        return decode(found)

    def _source_of(self, path: str, stdin: str) -> str:
        located = self._locate(path)
        if path in _STDIN:
            return stdin
        return self._files[located] if located in self._files else self._supplied_file(located, from_disk=True)

    def _text_of(self, path: str) -> str:
        return self._source_of(path, "")

    def _note_folders_made(self, name: str, args: list[str]) -> None:
        """Record what a command makes, so that the job may remove it again."""
        if name == "mkdir":
            made = options(args, "m mode")[1]
        elif name == "cp":
            made = options(args)[1][1:][-1:]
        else:
            made = folder_cloned(args) if name == "git" else []
        for path in made:
            self.budget.spend(4)
            self._resolver.note_made(path)

    def _fetch(self, name: str, args: list[str]) -> str:
        flags, operands = options(args, "o output H d X" if name == "curl" else "O output-document")
        target = flags.get("o", flags.get("output")) if name == "curl" else flags.get("O", flags.get("output-document"))
        is_known = self._environment.sandboxed and fetches_official_installer(name, args)
        content = UNKNOWN if is_known else DOWNLOAD
        if target is None and (name == "wget" or "O" in flags):
            for url in operands:
                self._save(posixpath.basename(url) or "index.html", content)
        elif target and target not in ("-", "/dev/stdout"):
            self._save(target, content)
            return UNKNOWN
        return content

    def _ls(self, args: list[str], stdin: str) -> str:
        flags, paths = options(args)
        listed = [path for path in paths or ["."] if self._locate(path) == self.scalar(CWD)]
        return "\n".join(paths if "d" in flags else ["*"] * len(listed)) or UNKNOWN

    def _cat(self, args: list[str], stdin: str) -> str:
        texts = []
        for path in options(args)[1] or ["-"]:
            texts.append(stdin if path in _STDIN else self.read(path))
            self.budget.spend(len(texts[-1]) >> 6)
        return "".join(texts)

    def _tee(self, args: list[str], stdin: str) -> str:
        flags, paths = options(args)
        for path in paths:
            self._save(path, stdin, "a" in flags)
        return stdin

    def _copy(self, args: list[str], stdin: str) -> str:
        if len(paths := options(args)[1]) == 2:
            self._save(paths[1], self.read(paths[0]))
        return ""

    def _ln(self, args: list[str], stdin: str) -> str:
        if len(paths := options(args)[1]) == 2 and len(self._links) < 64:
            self._links[self._locate(paths[1])] = self._locate(paths[0])
        return ""

    def _base64(self, args: list[str], stdin: str) -> str:
        text = self._cat(args, stdin)
        if UNKNOWN in text or not options(args)[0].keys() & {"d", "D", "decode"}:
            return unknown_output(text)
        try:
            return decode(base64.b64decode(text.encode(errors="replace")))
        except binascii.Error:
            return UNKNOWN

    def _realpath(self, args: list[str], stdin: str) -> str:
        return "\n".join(map(self._locate, options(args)[1]))
