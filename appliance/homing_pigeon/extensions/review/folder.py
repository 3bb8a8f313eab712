"""The review of one extension's folder. It runs none of the code."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

from homing_pigeon.extensions.manifest import MANIFEST, Manifest
from homing_pigeon.extensions.review.languages import PYTHON, Language, language_of, read_code, run_by
from homing_pigeon.extensions.review.reading import FileFindings, Use

MAX_FILES = 2000
MAX_FOLDER_BYTES = 64 * 1024 * 1024
MAX_CODE_BYTES = 1024 * 1024
MAX_FINDINGS = 50

_BIDI = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm")
_OPAQUE_SUFFIXES = (".so", ".dylib", ".dll", ".pyd", ".pyc", ".pyz", ".whl", ".egg", ".node", ".jar")
_SETTINGS_SUFFIXES = (".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".conf", ".env")
_SYSTEM_FOLDERS = (".", "/bin", "/usr/bin", "/usr/local/bin")
_RUNNER_STATE = (
    r"pigeon\.db|(?:\.config|state|share|/etc|/lib|Support)/homing[-_]pigeon|\.homing[-_]pigeon|^homing-pigeon(?:/|$)"
    r"|\.\./(?:config\.json|\.\./(?:jobs|quarantine|workspaces|outbox)\b)"
    r"|\b(?:shared_secret|additional_secrets|mailbox_password|PIGEON_CONFIG|PIGEON_SHARED_SECRET)"
    r"|/proc/(?!self/)[^/\s]{1,40}/(?:environ|mem)\b|^homing_pigeon\.(?!senses\.kit\b)"
)


def review_folder(
    folder: Path, manifest: Manifest, base_dir: Path, config_files: Sequence[Path], which: Callable[[str], str | None]
) -> list[str]:
    """List what is wrong, each as `file:line: what`. An empty list is a pass. `which` finds the syntax checkers."""
    if folder.is_symlink():
        return ["its folder is a symlink; copy it here"]
    try:
        paths = list(islice(files_of(folder), MAX_FILES + 1))
        if len(paths) > MAX_FILES or sum(path.lstat().st_size for path in paths) > MAX_FOLDER_BYTES:
            return [f"it is too large to review: over {MAX_FILES} files or {MAX_FOLDER_BYTES >> 20} MiB"]
        findings = _Review(folder, manifest, paths, base_dir, config_files, which).findings()
        return list(dict.fromkeys(islice(findings, MAX_FINDINGS)))
    except OSError as error:
        return [f"cannot read {error.filename}: {error.strerror}"]


def files_of(folder: Path) -> Iterator[Path]:
    """A folder's files, without git's history and Python's cache, which is cleared before each start."""
    waiting = [folder]
    while waiting:
        for path in sorted(waiting.pop().iterdir()):
            if path.is_symlink() or not (path.is_dir() or path.match("__pycache__/*.pyc")):
                yield path
            elif path.is_dir() and path != folder / ".git":
                waiting.append(path)


class _Review:
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        paths: list[Path],
        base_dir: Path,
        config_files: Sequence[Path],
        which: Callable[[str], str | None],
    ) -> None:
        self._folder, self._manifest, self._paths, self._which = folder, manifest, paths, which
        self._script, self._interpreter = self._entry_script()
        self._own_places = (str(folder), str(base_dir / "local-inbox"))
        places = "|".join(re.escape(str(place)) for place in (base_dir, *config_files))
        self._state = re.compile(rf"{_RUNNER_STATE}|(?<![\w/.-])(?:{places})(?![\w.-])")

    def findings(self) -> Iterator[str]:
        if self._manifest.entry and self._script not in self._paths:
            yield f"{MANIFEST}: the entry must run a file in the extension's folder, with no code on its command line"
        for text in (*self._manifest.entry, str(self._manifest.tunables)):
            yield from self._state_references(MANIFEST, text)
        for path in self._paths:
            name = str(path.relative_to(self._folder))
            if _BIDI.search(name):
                yield f"{name}: its name has a bidi control character"
            if path.is_symlink() or not path.is_file():
                yield f"{name}: it is a {'symlink' if path.is_symlink() else 'device, pipe or socket'}"
            else:
                yield from self._file_findings(name, path)

    def _entry_script(self) -> tuple[Path | None, Language | None]:
        """The file that the entry runs, and the language of the interpreter that it names, if it names one."""
        program, *words = self._manifest.entry or [""]
        local = self._inside(program)
        if local in self._paths or not (language := run_by(program)):
            return local, None
        if str(Path(program).parent) not in _SYSTEM_FOLDERS:
            return None, None
        match list(dropwhile(re.compile(language.flags).fullmatch, words)):
            case ["-m", module, *_] if language is PYTHON and "/" not in module:
                stem = module.replace(".", "/")
                package = self._inside(f"{stem}/__main__.py")
                return package if package in self._paths else self._inside(f"{stem}.py"), language
            case [script, *_] if not script.startswith(("-", "+")):
                return self._inside(script), language
        return None, None

    def _inside(self, word: str) -> Path | None:
        return None if "{" in word or os.pardir in Path(word).parts else self._folder / word

    def _file_findings(self, name: str, path: Path) -> Iterator[str]:
        content = path.read_bytes()
        language = (self._interpreter if path == self._script else None) or language_of(path, content)
        if language and len(content) > MAX_CODE_BYTES:
            yield f"{name}: it is too large to review: over {MAX_CODE_BYTES >> 20} MiB of code"
            return
        text = content.decode(errors="replace") if language or b"\0" not in content else ""
        if found := _BIDI.search(text):
            line = text.count("\n", 0, found.start()) + 1
            yield f"{name}:{line}: it has the bidi control character U+{ord(found[0]):04X}"
        reading = read_code(path, content, language, self._which) if language else self._read_other(path, content, text)
        if reading.fault:
            yield f"{name}: it does not compile: {reading.fault}"
        first_uses = {use.needs: use for use in sorted(reading.uses, reverse=True)}
        for line, what, needs in sorted(first_uses.values()):
            if not set(needs) & set(self._manifest.capabilities):
                yield f"{name}:{line}: {what} needs the capability {' or '.join(needs)}, which is not declared"
        for line, words in reading.texts:
            yield from self._state_references(f"{name}:{line}", words)

    def _read_other(self, path: Path, content: bytes, text: str) -> FileFindings:
        is_program = path == self._script or content.startswith((*_MACHINE_CODE, b"#!"))
        if is_program or path.suffix.lower() in _OPAQUE_SUFFIXES:
            return FileFindings([Use(1, "code that review cannot read", ("native",))], [(1, text)])
        is_settings = path.name.lower().endswith(_SETTINGS_SUFFIXES) and path != self._folder / MANIFEST
        return FileFindings(texts=[(1, text)] if is_settings else [])

    def _state_references(self, place: str, text: str) -> Iterator[str]:
        for own in self._own_places if "/.." not in text else ():
            text = text.replace(own, "")
        if found := self._state.search(text):
            yield f"{place}: it refers to the runner's state ({found[0]})"
