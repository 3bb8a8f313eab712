"""The credential tripwire: files that a job made and that hold a private key, or point at a store of secrets.

It errs towards silence. Prose, installed packages, a repository's own files, copies of whole projects and what the
sender supplied pass.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.files import FetchedFile
from homing_pigeon.system import fs
from homing_pigeon.workspaces.nofollow import open_nofollow
from homing_pigeon.workspaces.trees import walk

MAX_ENTRIES = 20_000
MAX_FILE_BYTES = 256 * 1024
MAX_SCAN_BYTES = 32 * 1024 * 1024
MAX_FINDS = 50
_MAX_INDEX_BYTES = 16 * 1024 * 1024

# Each store is named by the part of its path that a job would have to mention to declare it.
_STORES = rb"""(?x)
    (\.ssh)/(?:id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?(?![\w.])|\*) | /etc/(g?shadow)\b
    | (\.aws)/credentials | \.config/(gcloud) | (\.azure)/(?:accessTokens|msal_token_cache)
    | (\.kube)/config | (\.docker)/config\.json | /(key4\.db|logins\.json|Login\ Data)\b
    | /(\.netrc|\.git-credentials|\.pgpass|\.pypirc|\.gnupg|\.password-store)\b"""
_PRIVATE_KEY = rb"""(?x)
    -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----(?:\s|\\n){1,8}
    (?:[\w-]{1,20}:\ .{0,100}\s{1,8}){0,3} ([A-Za-z0-9+/]{60,64})"""
_MAKES_KEYS = (
    rb"ssh-keygen|genrsa|genpkey|-newkey|-genkey|-keyout|gen-key|generate_private_key|Key\.generate|mkcert|trustme"
)
_UNPACKS = rb"\b(?:tar|unzip|tarfile|zipfile|unpack_archive|dpkg)\b"
_COMMENT = rb"\s*(?:#|//|\*|--|;|<!--)"
_SMALL_WORDS = frozenset(
    b"a an and are as at be by for from in is it of on or our that the this to use with you your".split()
)

_PACKAGE_FOLDERS = frozenset(
    (
        *("site-packages", "dist-packages", "node_modules", "vendor", "third_party", "__pycache__"),
        *(".git", ".hg", ".cache", ".cargo", ".gradle", ".m2", ".npm", ".tox", ".mypy_cache"),
    )
)
_TEST_FOLDERS = frozenset(("test", "tests", "testdata", "fixtures", "spec", "examples"))
# Files that mark the top of a project or a package.
_PROJECT_FILES = (
    *("pyproject.toml", "setup.py", "__init__.py", "PKG-INFO", "package.json", "Cargo.toml", "go.mod", "pom.xml"),
    *("build.gradle", "Gemfile", "composer.json", "CMakeLists.txt", "Makefile", "configure", ".gitignore"),
    *("README", "README.md", "README.rst", "LICENSE", "LICENSE.txt", "LICENSE.md", "COPYING"),
)
_KEY_FOLDERS = frozenset((".ssh", ".gnupg"))
_ABSOLUTE_PATH = rb"(?<![\w./~-])/[\w.+@-][\w./+@-]{0,300}"
_MOST_ORIGINS = 32
_A_KEY = "a private key"
_PROSE_ENDINGS = (".md", ".markdown", ".rst", ".adoc", ".html", ".tex", "ignore")


@dataclass(frozen=True)
class Find:
    name: str  # relative to the workdir
    what: str


class CredentialScan:
    """Looks for credentials in the files that one job made.

    `own_text` is the job's scripts, arguments and variables. `began_ns` is by the filesystem's clock.
    """

    def __init__(
        self,
        workdir: Path,
        began_ns: int,
        own_text: Sequence[bytes],
        inputs: Sequence[FetchedFile],
        environment: JobEnvironment,
    ) -> None:
        self._environment = environment
        self._workdir, self._began_ns, self._own_text, self._inputs = workdir, began_ns, own_text, inputs
        self._indexes: dict[str, bytes | None] = {}
        self._declared: dict[bytes, bool] = {}

    def finds(self, skip: str, written: Iterable[str] | None = None) -> list[Find]:
        """Report the credential files.

        `skip` is the name of the job's script file. Without the paths that the job has `written`, all are tried.
        """
        self._indexes.clear()
        return list(
            islice(self._finds(skip, self._files() if written is None else self._own_files(written)), MAX_FINDS)
        )

    def _finds(self, skip: str, files: Iterable[tuple[str, os.stat_result]]) -> Iterator[Find]:
        room = MAX_SCAN_BYTES
        for name, status in files:
            if status.st_ctime_ns < self._began_ns or name == skip or room <= 0:
                continue
            content = self._read(name)
            room -= len(content)
            what = self._fault_in(name, content, status)
            if what and not self._came_with_a_project(name) and not self._is_a_copy(name, content, what):
                yield Find(name, what)

    def _fault_in(self, name: str, content: bytes, status: os.stat_result) -> str | None:
        written_now = status.st_mtime_ns >= self._began_ns  # unpacking keeps the old time, and so does `cp -p`
        if b"PRIVATE KEY" in content and not _TEST_FOLDERS & set(name.split("/")):
            bodies = islice((key[1] for key in _pattern(_PRIVATE_KEY).finditer(content)), 8)
            excuse = _MAKES_KEYS if written_now else _MAKES_KEYS + b"|" + _UNPACKS
            if not all(self._is_declared(re.escape(body)) for body in bodies) and not self._is_declared(excuse):
                return _A_KEY
        if not written_now or b"\0" in content or name.lower().endswith(_PROSE_ENDINGS):
            return None
        for mention in islice(_pattern(_STORES).finditer(content), 200):
            before = content[max(0, mention.start() - 200) : mention.start()].rpartition(b"\n")[2]
            line = before + content[mention.start() : mention.end() + 200].partition(b"\n")[0]
            if not _is_prose(line) and not self._is_declared(re.escape(mention[mention.lastindex or 0])):
                return f"a reference to {mention[0].decode()}"
        return None

    def _is_declared(self, pattern: bytes) -> bool:
        if pattern not in self._declared:
            search = re.compile(pattern).search
            self._declared[pattern] = any(search(text) for text in self._supplied())
        return self._declared[pattern]

    def _supplied(self) -> Iterator[bytes]:
        """All that the sender supplied, or that was in the workspace before."""
        yield from self._own_text
        for file in self._inputs:
            with suppress(OSError), file.open() as content:
                yield content.read(_MAX_INDEX_BYTES)
        room = MAX_SCAN_BYTES
        for name, status in self._files():
            if room > 0 and (status.st_ctime_ns < self._began_ns or self._came_with_a_project(name)):
                room -= len(text := self._read(name))
                yield text

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        start = len(str(self._workdir)) + 1
        for entry in islice(walk(self._workdir, _is_own_work), MAX_ENTRIES):
            with suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.path[start:].replace(os.sep, "/"), entry.stat(follow_symlinks=False)

    def _own_files(self, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Those of the named files that a walk would reach."""

        @cache
        def is_entered(folder: Path) -> bool:
            return all(_is_own_work(self._workdir / step) for step in (folder, *folder.parents)[:-1])

        for name in islice((name for name in names if is_entered(Path(name).parent)), MAX_ENTRIES):
            with suppress(OSError):
                yield name, fs.lstat(self._workdir / name)

    def _read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        with suppress(OSError), open_nofollow(self._workdir, name) as file:
            return file.read(limit)
        with suppress(OSError):
            return bytes((self._workdir / name).readlink())
        return b""

    def _came_with_a_project(self, name: str) -> bool:
        """Whether git tracks it, or pip put it there with `--target`."""
        parts = name.split("/")
        for depth in range(len(parts)):
            folder = "".join(f"{part}/" for part in parts[:depth])
            if folder not in self._indexes:
                self._indexes[folder] = self._index_of(folder)
            index = self._indexes[folder]
            if index is None or os.fsencode("/".join(parts[depth:])) + b"\0" in index:
                return True
        return False

    def _is_a_copy(self, name: str, content: bytes, what: str) -> bool:
        """Whether a file was copied or unpacked with a whole project, or copied from a path that the job names.

        A private key passes only as part of a project, and never from a folder that is meant for keys.
        """
        parts = name.split("/")
        if _KEY_FOLDERS & set(parts):
            return False
        if any(self._is_new_project(parts[:depth]) for depth in range(len(parts))):
            return True
        for origin in self._origins:
            # A copy that is under way may still lack the files that mark its top, but its origin has them.
            if what == _A_KEY and not any(self._environment.exists(f"{origin}/{file}") for file in _PROJECT_FILES):
                continue
            sources = ("/".join([origin, *parts[depth:]]) for depth in (*range(min(len(parts), 8)), len(parts)))
            if any(self._environment.read(source, MAX_FILE_BYTES) == content for source in sources):
                return True
        return False

    @cached_property
    def _origins(self) -> list[str]:
        paths = (match[0].decode() for text in self._own_text for match in _pattern(_ABSOLUTE_PATH).finditer(text))
        return list(dict.fromkeys(islice(paths, 8 * _MOST_ORIGINS)))[:_MOST_ORIGINS]

    def _is_new_project(self, parts: Sequence[str]) -> bool:
        """Whether a folder has a project's files that came during the job, and that its text does not name.

        The working folder itself needs two, since a tool such as `npm init` makes one there.
        """
        count = 0
        for file in _PROJECT_FILES:
            with suppress(OSError):
                is_new = self._workdir.joinpath(*parts, file).lstat().st_ctime_ns >= self._began_ns
                count += is_new and not any(file.encode() in text for text in self._own_text)
        return count >= (1 if parts else 2)

    def _index_of(self, folder: str) -> bytes | None:
        """The names that the folder's package or repository lists. None while a checkout is under way."""
        if os.path.lexists(self._workdir / folder / ".git/index.lock"):
            return None
        records = islice((self._workdir / folder).glob("*.dist-info/RECORD"), 500)
        listed = b"".join(self._read(record.relative_to(self._workdir).as_posix()) for record in records)
        return self._read(f"{folder}.git/index", _MAX_INDEX_BYTES) + listed.replace(b",", b"\0")


def _is_own_work(folder: os.DirEntry[str] | Path) -> bool:
    return folder.name not in _PACKAGE_FOLDERS and not os.path.lexists(f"{os.fspath(folder)}/pyvenv.cfg")


def _is_prose(line: bytes) -> bool:
    return _pattern(_COMMENT).match(line) is not None or len(_SMALL_WORDS & set(line.lower().split())) >= 2


@cache
def _pattern(text: bytes) -> re.Pattern[bytes]:
    """Compile a pattern when it is first needed, since most jobs make no file."""
    return re.compile(text)
