"""Add the MCP server's entry to an assistant's own config file, leaving the rest of that file as it is."""

import codecs
import json
import os
import re
import stat
import tomllib
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from homing_pigeon.atomic import write_atomically
from homing_pigeon.errors import ConfigError

_BY_HAND = "It was left alone. Mend it, or pass --print and add the entry yourself."


@dataclass(frozen=True)
class HostConfig:
    """The file in which an assistant lists its MCP servers, as JSON or TOML."""

    title: str
    path: Path

    def render(self, name: str, command: Sequence[str]) -> str:
        """The entry alone, in the file's format."""
        return self._with_entry("", name, command).strip()

    def has_other(self, name: str, command: Sequence[str]) -> bool:
        """Whether `name` is taken by a server with other arguments. Raises ConfigError if the file cannot be edited."""
        text = self._read()[0].replace("\r\n", "\n")
        self._with_entry(text, name, command)
        entry = self._servers(self._parse(text)).get(name)
        return entry is not None and not (isinstance(entry, MutableMapping) and entry.get("args") == list(command[1:]))

    def write(self, name: str, command: Sequence[str]) -> None:
        """The file keeps its mode, line ends, indent and other members. A link to it stays a link."""
        before, mark = self._read()
        text = self._with_entry(before.replace("\r\n", "\n"), name, command)
        text = text.replace("\n", "\r\n") if "\r\n" in before else text
        path = self.path.resolve()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        # JSON that JavaScript wrote may hold half a surrogate pair, which goes back as the escape that it was.
        write_atomically(path, mark + text.encode(errors="backslashreplace"), mode)

    @property
    def _is_toml(self) -> bool:
        return self.path.suffix == ".toml"

    def _with_entry(self, text: str, name: str, command: Sequence[str]) -> str:
        document = self._parse(text)
        servers, entry = self._servers(document), {"command": command[0], "args": list(command[1:])}
        if isinstance(old := servers.get(name), MutableMapping) and old.get("args") == entry["args"]:
            old.update(entry)  # the owner's own additions, such as a timeout, stay
        else:
            servers[name] = entry
        if self._is_toml:
            return self._checked_toml(document)
        indent = re.search(r"^[ \t]+(?=\")", text, re.MULTILINE)
        return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"

    def _checked_toml(self, document: Any) -> str:
        """A table added after dotted keys takes in the lines that follow, so the text is read back and compared."""
        text = str(document.as_string())
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(text) == document.unwrap():
                return text
        raise ConfigError(f"The entry cannot be added to {self.path} without changing the rest. {_BY_HAND}")

    def _read(self) -> tuple[str, bytes]:
        """The file's text, and its byte order mark if it has one."""
        content = self.path.read_bytes() if self.path.exists() else b""
        try:
            return content.decode("utf-8-sig"), codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        except UnicodeDecodeError:
            raise ConfigError(f"{self.path} is not UTF-8 text. {_BY_HAND}") from None

    def _parse(self, text: str) -> Any:
        import tomlkit
        from tomlkit.exceptions import TOMLKitError

        try:
            return tomlkit.parse(text) if self._is_toml else json.loads(text if text.strip() else "{}")
        except (ValueError, TOMLKitError) as error:
            form = "TOML" if self._is_toml else "JSON, with no comments or trailing commas"
            raise ConfigError(f"{self.path} is not plain {form} ({error}). {_BY_HAND}") from None

    def _servers(self, document: Any) -> MutableMapping[str, Any]:
        member = "mcp_servers" if self._is_toml else "mcpServers"
        servers = document.setdefault(member, {}) if isinstance(document, MutableMapping) else None
        if not isinstance(servers, MutableMapping):
            raise ConfigError(f"{self.path} does not keep its servers by name under {member}. {_BY_HAND}")
        return servers


def host_config(assistant: str) -> HostConfig | None:
    """The user-wide file of an assistant that runs on this machine. None for `web` and `mail`."""
    home = Path.home()
    desktop = user_config_path("Claude", appauthor=False, roaming=True) / "claude_desktop_config.json"
    return {
        "claude-code": HostConfig("Claude Code", Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json"),
        "claude-desktop": HostConfig("Claude Desktop", desktop),
        "codex": HostConfig("Codex", Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"),
        "cursor": HostConfig("Cursor", home / ".cursor" / "mcp.json"),
    }.get(assistant)
