"""Targets for what the owner gives the box: requests on the control socket, edits of the config, and backups."""

import errno
import gzip
import io
import json
import tarfile
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.control import server, wire
from homing_pigeon.control.backup.layout import FORMAT, MANIFEST
from homing_pigeon.control.backup.reading import BackupReader
from homing_pigeon.control.editing import faults_of, set_setting, unset_setting
from homing_pigeon.control.registry import Control
from homing_pigeon.errors import PigeonError
from tests.fuzz.inputs import scratch, texts
from tests.support.boxes import base_config, make_box, receive_job


@cache
def _box():
    box = make_box(scratch("box"))
    receive_job(box, job_id="job-1")
    return box


def control_request(data):
    """Every request gets a result or a refusal that says why, as one line of JSON."""
    try:
        request = wire.read_message(io.BytesIO(data + b"\n"), wire.MAX_REQUEST_BYTES)
    except (ValueError, RecursionError):
        return
    reply = server._answer(request, lambda by: Control(_box(), by))
    assert "Its log says why" not in reply.get("error", ""), request
    assert "result" in json.loads(json.dumps(reply)) or reply["exit_code"]


@cache
def _config():
    return base_config(scratch("config"), recipes={"a.b": "true"}, key_policies={"default": {"max_timeout_sec": 5}})


def config_edit(data):
    """An edit is refused and changes nothing, or leaves a config with no fault, in which no other setting differs."""
    key, value = (data.decode(errors="surrogateescape").replace("\0", "") + "=").split("=", 1)
    if "file" in (key + value).lower():
        return  # such a setting would have any file of this machine read
    path = scratch("config") / "config.json"
    write_config(path, before := _config())
    try:
        set_setting(path, key, value[:-1]) if value else unset_setting(path, key)
    except PigeonError:
        assert read_config(path) == before
        return
    after = read_config(path)
    assert not faults_of(after, path)
    assert len([name for name in before | after if before.get(name) != after.get(name)]) <= 1


def _restore(archive):
    """Raises only PigeonError, and writes only below the folder that it is given."""
    with tempfile.TemporaryDirectory() as top:
        (into := Path(top, "a/b")).mkdir(parents=True)
        try:
            with suppress(PigeonError):
                BackupReader(io.BytesIO(gzip.compress(archive, 1))).extract_state(into)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # which another disk might take
                raise
        assert [*Path(top).iterdir(), *into.parent.iterdir()] == [into.parent, into]


def _archive(lines):
    """A line is tar's letter for a type, a name, and a link's target or a file's content."""
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w") as archive:
        for line in (f'0 {MANIFEST} {{"format":{FORMAT}}}', *lines):
            kind, name, rest = [*line.split(" ", 2), "", ""][:3]
            member, content = tarfile.TarInfo(name), rest.encode() if kind == "0" else b""
            member.type, member.size = (kind.encode() or b"0")[:1], len(content)
            member.linkname = "" if content else rest.lstrip("/")
            archive.addfile(member, io.BytesIO(content))
    return made.getvalue()


def backup_members(data):
    _restore(_archive(texts(data, 1)[0].split("\n")[:12]))


def backup_bytes(data):
    """Each header's checksum is put right, or few mutations would get past it."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    for number, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            blocks[number] = block[:148] + b"%06o\0 " % (256 + sum(block[:148] + block[156:])) + block[156:]
    _restore(b"".join(blocks))


def _request(operation, **arguments):
    return json.dumps({"operation": f"control.operations.{operation}", "arguments": arguments, "by": "a test"})


SEEDS = {
    control_request: [
        _request("approvals.decide", token="a", decision="approved", for_good=True),
        _request("approvals.card", job_id="job-\ud800"),
        _request("changes.discard", folder="app", paths=["a"], digest=None),
        _request("changes.job_changes", job_id="job-1+undo"),
        _request("keys.revoke", name="nobody"),
        _request("box.status"),
    ],
    config_edit: [
        "max_timeout_sec=60",
        "recipes.a.b.description=[text",
        'key_policies.default.allowed_hosts=["a.example"]',
        "security.confinement.allowed_hosts=a.example, b.example",
        "folders.app.path=~no-such-user/app",
        "key_policies.default.max_timeout_sec",
    ],
    backup_members: [
        "5 state/a\n0 state/a",
        "5 state/a\n5 state/a",
        "5 state/a\n0 state/a/b text\n2 state/c ..\n0 state/c/d text",
        "1 state/e state/a\n5 state/../f",
    ],
    backup_bytes: [_archive(["5 state/é", "2 state/b a"])[:3584]],
}
