"""The agent's home folder, which holds its settings, its key, its persona and all that it keeps."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError

from homing_pigeon.agent.settings import KEY_VARIABLES, AgentSettings
from homing_pigeon.config.faults import shape_faults
from homing_pigeon.config.file import read_config
from homing_pigeon.config.loading import InvalidSettings, parse_settings
from homing_pigeon.config.secrets import secret_values, secrets_in
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.system.home import expand_home
from homing_pigeon.system.locks import lock

HOME_ENV = "HOMING_PIGEON_AGENT_HOME"
MAX_SOUL_CHARS = 32_000
_SHORTEST_SECRET = 8  # a shorter one, such as the "none" that some local servers take, would match plain words

Parsed = TypeVar("Parsed", bound=BaseModel)


class AgentHome:
    def __init__(self, path: Path | None = None) -> None:
        chosen = path or Path(os.environ.get(HOME_ENV) or user_state_path("homing-pigeon-agent"))
        self.path = expand_home(chosen).resolve()
        self.settings_file = self.path / "agent.json"
        self.sender_file = self.path / "sender.json"
        self.soul_file = self.path / "SOUL.md"
        self.conversations = self.path / "conversations"

    @cached_property
    def settings(self) -> AgentSettings:
        return parse_section(AgentSettings, self._read(self.settings_file), f"The settings in {self.settings_file}")

    @cached_property
    def sender(self) -> Settings:
        """The agent's key and its way to the box. The environment is left out, since it may hold the box's own key."""
        return parse_settings(self._read(self.sender_file))

    @property
    def key_name(self) -> str:
        """The name of the key that `init` made, whose file in the box's state `sender.json` is a link to."""
        return self.sender_file.readlink().stem if self.sender_file.is_symlink() else "agent"

    @cached_property
    def secrets(self) -> frozenset[str]:
        """Every credential that this process holds."""
        from_environment = (os.environ.get(name, "").strip() for name in KEY_VARIABLES.values())
        found = {*secrets_in(self.settings), *secret_values(self.sender), *from_environment}
        return frozenset(secret for secret in found if len(secret) >= _SHORTEST_SECRET)

    def without_secrets(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[secret]")
        return text

    def soul(self) -> str:
        """The persona. It is read for each turn, so an edit needs no restart."""
        try:
            with self.soul_file.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SOUL_CHARS + 1)
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError:
            raise ConfigError(f"{self.soul_file} is not UTF-8 text. Save it as UTF-8.") from None
        if len(text) > MAX_SOUL_CHARS:
            raise ConfigError(f"{self.soul_file} is longer than {MAX_SOUL_CHARS} characters. Shorten it.")
        return text.strip()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second copy of the agent off this home. The kernel drops the lock however its holder dies."""
        with (self.path / "agent.lock").open("a") as file:
            try:
                lock(file.fileno(), wait=False)
            except BlockingIOError:
                raise Unavailable(
                    f"Another `pigeon agent run` or `chat` is already running on {self.path}. Stop it first."
                ) from None
            yield

    @contextmanager
    def database(self, name: str, schema: str) -> Iterator[sqlite3.Connection]:
        """Open a private SQLite file in the home, for one thread. Inside, `with db:` is a transaction."""
        path = self.path / name
        if not path.exists():  # closing any descriptor of an open database would drop SQLite's locks
            path.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(path, timeout=10, isolation_level="IMMEDIATE")) as db:
                db.row_factory = sqlite3.Row
                db.executescript(schema)
                yield db
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"Cannot use {path}: {error}. Check the disk, or move a damaged file away.") from None

    def _read(self, file: Path) -> dict[str, Any]:
        if not file.exists():
            raise ConfigError(f"There is no {file}. Run `pigeon agent init`, or pass --home.")
        return read_config(file)


def parse_section(section: type[Parsed], values: Mapping[str, Any], what: str) -> Parsed:
    """Check settings, and list all their faults in the error. As in the box's config, `_` starts a comment's key."""
    try:
        return section.model_validate(_without_comments(values))
    except ValidationError as invalid:
        raise InvalidSettings(what, list(shape_faults(invalid, section))) from None


def _without_comments(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {name: _without_comments(member) for name, member in value.items() if not name.startswith("_")}
