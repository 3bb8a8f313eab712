"""Which modules an interpreter can import, told from the names of its files. It is never started to ask."""

import os
import posixpath
import re
import sys
from functools import cached_property

from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.syntax.escapes import UNKNOWN

_WINDOWS_ONLY = frozenset(["winreg", "winsound", "msvcrt", "msilib", "nt", "_winapi"])
_MOST_PATH_FILE = 4096
_MOST_FOLDERS = 32


class Modules:
    def __init__(self, process: Process, interpreter: str, script_folder: str) -> None:
        self._process = process
        self._environment = process.world.environment
        self._interpreter = interpreter
        self.loaded: dict[str, object] = {}
        self.own_folders = [script_folder, *filter(None, process.env.get("PYTHONPATH", "").split(":")[:_MOST_FOLDERS])]

    def own(self, name: str) -> str | None:
        """The path of a module that the job brought or made."""
        suffixes = (".py", "/__init__.py", "")
        candidates = [f"{folder}/{name}{suffix}" for folder in self.own_folders for suffix in suffixes]
        return next((path for path in candidates if self._process.kind(path) in ("file", "folder")), None)

    def has(self, dotted: str) -> bool:
        name = dotted.partition(".")[0]
        if name in sys.builtin_module_names or name == "__main__" or self._process.world.installed_packages:
            return True
        if name in sys.stdlib_module_names and self.same_version:
            return (
                name not in _WINDOWS_ONLY
                and self._in_its_package(dotted)
                and (name != "tkinter" or self._installed("_tkinter"))
            )
        if self.own(name) or not self._libraries or any(UNKNOWN in folder for folder in self.own_folders):
            return True
        return self._installed(name) or (name.startswith("_") and name in sys.stdlib_module_names)

    def has_distribution(self, name: str) -> bool:
        prefix = re.sub("[-.]", "_", name.lower()) + "-"
        return any(entry.lower().startswith(prefix) for entry in self._entries)

    @property
    def same_version(self) -> bool:
        """Whether the interpreter has the version of ours, so that our own grammar and library speak for it."""
        return any(library.endswith(f"/python3.{sys.version_info.minor}") for library in self._libraries)

    def _in_its_package(self, dotted: str) -> bool:
        """For a module of the standard library. Some that are not packages have members too, as `os.path`."""
        package, _, name = dotted.rpartition(".")
        entries = self._list(f"{self._libraries[-1]}/{package.replace('.', '/')}") if package else []
        return not entries or name == "abc" or any(entry.partition(".")[0] == name for entry in entries)

    def _installed(self, name: str) -> bool:
        return any(
            entry.partition(".")[0] == name or entry.startswith(f"__editable___{name}") for entry in self._entries
        )

    def _list(self, folder: str) -> list[str]:
        self._process.world.budget.spend(20)
        source = self._environment.host_path(folder)
        try:
            return os.listdir(source) if source else []  # noqa: PTH208 - names are all that is wanted
        except OSError:
            return []

    @cached_property
    def _libraries(self) -> list[str]:
        """`lib/python3.N` of the virtual environment, if there is one, and then of the installation."""
        if self._process.kind(self._interpreter) == "unknown":
            fallback = self._environment.which("python3") if UNKNOWN not in self._interpreter else None
            return self._libraries_of(fallback)[-1:] if fallback else []
        return self._libraries_of(self._interpreter)

    def _libraries_of(self, interpreter: str) -> list[str]:
        real = self._environment.resolve(interpreter)
        prefixes = [posixpath.dirname(posixpath.dirname(path)) for path in (interpreter, real)]
        if not self._environment.exists(f"{prefixes[0]}/pyvenv.cfg"):
            prefixes = prefixes[1:]
        version = re.fullmatch(r"python3\.[0-9]+", posixpath.basename(real))
        return [
            f"{prefix}/lib/{name}"
            for prefix in prefixes
            for name in ([version[0]] if version else self._list(f"{prefix}/lib"))
            if name.startswith("python3.")
        ]

    @cached_property
    def _entries(self) -> list[str]:
        if not self._libraries:
            return []
        first, last = self._libraries[0], self._libraries[-1]
        version = posixpath.basename(last)
        workdirs = [f"{first}/site-packages", f"{self._process.env.get('HOME')}/.local/lib/{version}/site-packages"]
        if first.startswith("/usr/lib/"):
            workdirs += ["/usr/lib/python3/dist-packages", f"/usr/lib64/{version}/site-packages"]
            workdirs += [f"/usr/local/lib/{version}/{name}-packages" for name in ("dist", "site")]
        entries = [*self._list(last), *self._list(f"{last}/lib-dynload")]
        for workdir in workdirs:
            entries += (names := self._list(workdir))
            for name in [name for name in names if name.endswith(".pth")][:_MOST_FOLDERS]:
                lines = (
                    (self._environment.read(f"{workdir}/{name}", _MOST_PATH_FILE) or b"")
                    .decode(errors="replace")
                    .splitlines()
                )
                entries += [entry for line in lines if line.startswith("/") for entry in self._list(line)]
        return entries
