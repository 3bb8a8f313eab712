"""The file tools as the model sees them. What they do on the box has tests of its own."""

import base64
import json
import re

import pytest

from homing_pigeon.config.secrets import new_secret
from tests.support.mcp_host import in_process, text_of
from tests.support.runners import Runner

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200
HERE = {"workspace": "w"}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    policies = {"held": {"approval": "always"}, "summary": {"max_result_view": "summary"}}
    secrets = {name: new_secret() for name in policies}
    runner = Runner(tmp_path_factory.mktemp("box") / "runner", additional_secrets=secrets, key_policies=policies)
    yield runner.start()
    runner.stop()


def test_text_comes_unescaped_and_in_the_structured_content_too(host):
    written = host.call("write_file", **HERE, path="src/[id]/é.txt", text='one\n"two"\nthree\n')
    result = host.attempt("read_file", **HERE, path="src/[id]/é.txt", offset=2, limit="")
    assert text_of(result).startswith('"two"\nthree\n')
    assert "Lines in the file: 3." in text_of(result)
    assert result.structured_content["stdout"] == '"two"\nthree\n'
    assert written["job_id"] != result.structured_content["job_id"]


def test_empty_text_is_kept_where_it_is_required(host):
    host.call("write_file", **HERE, path="short", text="ab")
    host.call("edit_file", **HERE, path="short", old="b", new="")
    host.call("write_file", **HERE, path="empty", text="")
    assert host.call("run_script", **HERE, script="cat short empty")["stdout"] == "a"


def test_script_starts_in_cwd_and_reports_its_changes(host):
    host.call("write_file", **HERE, path="deep/a", text="a")
    ran = host.call("run_script", **HERE, cwd="deep", script="mv a b")
    assert (ran["changes"]["added"], ran["changes"]["removed"]) == (["deep/b"], ["deep/a"])


def test_long_file_is_read_whole_by_following_the_offsets(host):
    host.call("run_script", **HERE, script="seq 20000 > long")
    lines, offset = [], 1
    while offset:
        result = host.attempt("read_file", **HERE, path="long", offset=offset)
        assert len(text_of(result)) <= 24_000
        lines += result.structured_content["stdout"].split()
        offset = (found := re.search(r"offset (\d+)", text_of(result))) and int(found[1])
    assert lines == [str(number) for number in range(1, 20_001)]
    assert len(host.text("search_files", **HERE, pattern="1", max_chars=1000)) <= 1000


def test_picture_comes_once_as_a_picture(host):
    encoded = base64.b64encode(PNG).decode()
    host.call("send_files", **HERE, files=[{"name": "plot.png", "content_b64": encoded}])
    result = host.attempt("read_file", **HERE, path="plot.png")
    assert [(block.mime_type, block.data) for block in result.content if block.type == "image"] == [
        ("image/png", encoded)
    ]
    assert len(text_of(result) + json.dumps(result.structured_content)) < 1000


def test_what_could_not_be_done_is_an_error_that_says_why(host):
    host.call("write_file", workspace="brief", path="twice", text="a a")
    assert "replace_all" in host.refusal("edit_file", workspace="brief", path="twice", old="a", new="b")
    assert "No line matches" in host.text("search_files", workspace="brief", pattern="b")
    host.call("delete_workspace", workspace="brief")
    assert "brief" in host.refusal("list_files", workspace="brief")


def test_view_that_forbids_reading_is_named(runner):
    with in_process(runner, "summary") as host:
        host.call("run_script", **HERE, script="echo private > a")
        refusal = host.refusal("read_file", **HERE, path="a")
    assert ("max_result_view" in refusal, "private" in refusal) == (True, False)
