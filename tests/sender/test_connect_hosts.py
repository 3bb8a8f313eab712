"""An assistant's config file gains one entry and loses nothing."""

import codecs
import json
import tomllib

import pytest

from homing_pigeon.cli.connect_hosts import HostConfig
from homing_pigeon.errors import ConfigError

COMMAND = ["/opt/my tools/python", "mcp", "--config", 'C:\\a "b".json']
ENTRY = {"command": COMMAND[0], "args": COMMAND[1:]}


def test_json_keeps_its_members_form_mode_and_link(tmp_path):
    lines = [
        "{",
        '\t"history": "žluť \\ud83d",',
        '\t"mcpServers": {',
        '\t\t"other": {',
        '\t\t\t"url": "x"',
        "\t\t}",
        "\t}",
        "}",
    ]
    real, link = tmp_path / "dotfiles.json", tmp_path / "mcp.json"
    real.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    real.chmod(0o640)
    link.symlink_to(real)
    HostConfig("Host", link).write("box", COMMAND)
    assert real.read_bytes().startswith(codecs.BOM_UTF8 + "\r\n".join(lines[:6]).encode())
    assert json.loads(real.read_bytes())["mcpServers"] == {"other": {"url": "x"}, "box": ENTRY}
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(
    "before",
    [
        "",
        '# mine\nmodel = "m"',
        '# mine\n[mcp_servers.other]\ncommand = "x"  # why\n\n[profiles.a]\nmodel = "m"\n',
        '[mcp_servers.a]\ncommand = "x"\n[tui]\nb = 1\n[mcp_servers.c]\ncommand = "y"\n',
        'mcp_servers = { other = { command = "x" } }\n',
    ],
)
def test_toml_keeps_its_members_and_comments(tmp_path, before):
    (path := tmp_path / "config.toml").write_text(before)
    HostConfig("Host", path).write("box", COMMAND)
    expected = tomllib.loads(before)
    expected.setdefault("mcp_servers", {})["box"] = ENTRY
    assert tomllib.loads(path.read_text()) == expected
    assert path.read_text().count("#") == before.count("#")


def test_own_entry_keeps_the_owners_additions_and_another_is_noticed(tmp_path):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"box": ENTRY | {"timeout": 9}}}))
    host = HostConfig("Host", path)
    assert (host.has_other("box", COMMAND), host.has_other("box", ["python", "else"])) == (False, True)
    host.write("box", ["/new/python", *COMMAND[1:]])
    assert json.loads(path.read_text())["mcpServers"]["box"] == ENTRY | {"command": "/new/python", "timeout": 9}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mcp.json", b'{"a": 1, // why\n}'),
        ("mcp.json", b"[]"),
        ("mcp.json", b'{"mcpServers": []}'),
        ("mcp.json", "{}".encode("utf-16")),
        ("config.toml", b"[unclosed"),
        ("config.toml", b'mcp_servers.other.command = "x"\nmodel = "m"\n'),
        ("config.toml", b"mcp_servers = 3"),
    ],
)
def test_file_that_cannot_be_edited_is_left_alone(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match="--print"):
        HostConfig("Host", path).write("box", COMMAND)
    assert path.read_bytes() == content
