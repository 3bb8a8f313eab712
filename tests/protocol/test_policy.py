import hashlib

import pytest

from homing_pigeon.protocol.admission import read_shape
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.protocol.policy import KeyPolicy

PINNED = {"allowed_script_sha384": [hashlib.sha384(b"date").hexdigest().upper()]}
FILE = {"name": "data/a.csv", "content_b64": ""}


def shaped(**members):
    return read_shape(Job, {"job_id": "a", "kind": "exec", "script": "date"} | members)


def check(policy, members):
    job, policy = shaped(**members), KeyPolicy(**policy)
    policy.check(job, ["sh"])
    policy.check_scripts([(job.script or "").encode()] if job.kind == "exec" else [])


@pytest.mark.parametrize(
    ("policy", "allowed", "refused", "named"),
    [
        ({"allowed_kinds": ["Ping"]}, {"kind": "ping"}, {}, "allowed_kinds"),
        ({"allowed_interpreters": ["sh"]}, {}, {"interpreter": ["/tmp/sh"]}, "allowed_interpreters"),
        ({"allowed_interpreters": [["bash", "-e"]]}, {"interpreter": ["bash", "-e"]}, {}, "allowed_interpreters"),
        ({"max_timeout_sec": 5}, {"timeout_sec": 5}, {"timeout_sec": 6}, "max_timeout_sec"),
        (PINNED, {}, {"script": "id"}, "allowed_script_sha384"),
        (PINNED, {}, {"interpreter": ["sh", "-c", "id"]}, "allowed_interpreters"),
        (PINNED, {}, {"env": {"A": "1"}}, "allowed_env"),
        (PINNED, {}, {"files": [FILE]}, "allowed_files"),
        (PINNED, {}, {"workspace": "w"}, "allowed_workspaces"),
        (PINNED, {}, {"kind": "recipe", "recipe": "r", "script": None}, "allowed_recipes"),
        ({"allowed_env": ["CI_*"]}, {"env": {"CI_A": ""}}, {"env": {"A": ""}}, "allowed_env"),
        ({"denied_env": ["token"]}, {"env": {"A": ""}}, {"env": {"TOKEN": ""}}, "denied_env"),
        ({}, {"env": {"A": ""}}, {"env": {"LD_PRELOAD": ""}}, "allow_dangerous_env"),
        ({"allowed_files": ["data/*"]}, {"files": [FILE]}, {"files": [FILE | {"name": "a"}]}, "allowed_files"),
        ({"allow_file_urls": False}, {"files": [FILE]}, {"script_url": "https://localhost/"}, "allow_file_urls"),
        ({"max_args": 1}, {"args": ["a"]}, {"args": ["a", "b"]}, "max_args"),
        ({"args_pattern": "[a-z]+"}, {"args": ["ok"]}, {"args": ["ok\n"]}, "args_pattern"),
        ({"allowed_recipes": ["r"]}, {"kind": "recipe", "recipe": "r", "script": None}, {}, "allowed_kinds"),
    ],
)
def test_each_written_constraint_is_enforced(policy, allowed, refused, named):
    check(policy, allowed)
    with pytest.raises(Rejection, match=named):
        check(policy, refused)


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"script": None}, "needs script"),
        ({"script_url": "http://localhost/"}, "https"),
        ({"interpreter": "bash"}, "interpreter"),
        ({"args": ["a\0--bind"]}, "NUL"),
        ({"env": {"A": "a\0--bind"}}, "NUL"),
        ({"env": {"A=B": ""}}, "variable"),
        ({"timeout_sec": True}, "timeout_sec"),
        ({"timeout_sec": 0}, "timeout_sec"),
        ({"reply_to": "a@example.org\r\nBcc: b@example.org"}, "plain address"),
        ({"workspace": ".."}, "workspace"),
        ({"outputs": ["a"] * 9}, "outputs"),
        ({"files": [FILE | {"content_b64": "*"}]}, "content_b64"),
        ({"files": [FILE, FILE | {"name": "data"}]}, "same name"),
        ({"result_policy": {"view": "everything"}}, "view"),
        ({"kind": "recipe", "recipe": "r"}, "takes no script"),
        *(({"files": [FILE | {"name": name}]}, "relative path") for name in ("/a", "../a", "./", "a\n")),
    ],
)
def test_bad_shape_names_the_member(members, named):
    with pytest.raises(Rejection, match=named):
        shaped(**members)


def test_null_blank_and_unknown_members_mean_absent():
    assert shaped(args=None, script_url="", novel=1) == shaped()
