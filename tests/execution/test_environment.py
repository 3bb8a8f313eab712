import os
from dataclasses import replace

import pytest

from homing_pigeon.execution.environment import JobEnvironment, Mount


@pytest.fixture
def environment(tmp_path):
    for folder in ("tools", "work/masked"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tools" / "run").touch(0o755)
    (tmp_path / "tools" / "data").touch(0o644)
    (tmp_path / "work" / "masked" / "key").write_text("hidden")
    (tmp_path / "outside").write_text("hidden")
    mounts = (
        Mount("/opt/bin", tmp_path / "tools"),
        Mount("/work", tmp_path / "work", True),
        Mount("/work/masked", None),
    )
    return JobEnvironment({"PATH": "/absent:/opt/bin"}, "/work", mounts, True, "none", staged={"in/a.csv": None})


def test_commands_are_found_under_the_jobs_names(environment):
    assert [environment.which(name) for name in ("run", "data", "/opt/bin", "a\0b")] == [
        "/opt/bin/run",
        None,
        None,
        None,
    ]


def test_mount_points_and_staged_files_exist(environment):
    assert all(map(environment.exists, ["/", "/opt", "masked", "in", "in/a.csv"]))
    assert not any(map(environment.exists, ["/opt/b", "masked/key", "in/a"]))


def test_the_latest_mount_decides_what_is_writable(environment):
    assert [environment.writable(path) for path in ("new", "masked/new", "../opt/bin/new", "/new")] == [
        True,
        *[False] * 3,
    ]


@pytest.mark.parametrize("target", ["../outside", "{host}/outside", "masked/key", "link"])
def test_a_link_leads_only_where_it_would_lead_the_job(target, environment, tmp_path):
    (tmp_path / "work" / "link").symlink_to(target.format(host=tmp_path))
    assert (environment.exists("link"), environment.read("link", 10)) == (False, None)


def test_only_regular_files_are_read(environment, tmp_path):
    os.mkfifo(tmp_path / "work" / "pipe")
    (tmp_path / "work" / "file").write_text("abcdef")
    (tmp_path / "work" / "link").symlink_to("/work/file")
    assert [environment.read(name, 3) for name in ("pipe", "link", ".")] == [None, b"abc", None]


def test_a_known_folder_gives_what_walking_it_would_and_shows_new_tools(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "bin").symlink_to("real")
    walked = JobEnvironment({"PATH": "/opt/bin"}, "/", (Mount("/opt", tmp_path),), True, "none")
    known = replace(walked, known_folders={"/opt/bin": walked.resolve("/opt/bin")})
    assert known.which("tool") is None
    (tmp_path / "real" / "tool").touch(0o755)
    (tmp_path / "real" / "out").symlink_to(tmp_path / "real" / "tool")
    walked, known = replace(walked), replace(known)
    assert known.which("tool") == "/opt/bin/tool"
    for path in ("/opt/bin/tool", "/opt/bin/out", "/opt/bin/..", "/opt/bin/", "/opt/bin/absent"):
        assert (known.resolve(path), known.exists(path)) == (walked.resolve(path), walked.exists(path))
