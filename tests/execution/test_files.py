import os

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client, inline_file
from tests.support.boxes import wait_for
from tests.support.runners import Runner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    limits = {"max_output_file_bytes": 1000, "max_workspace_bytes": 200_000, "workers": 3}
    running = Runner(tmp_path_factory.mktemp("box"), additional_secrets={"guest": new_secret()}, **limits).start()
    yield running
    running.stop()


def test_input_and_output_files_keep_their_bytes_within_the_limit(runner):
    content = bytes(range(256)) * 3
    result = runner.client.run(
        "cp a/b one; cp a/b two", files=[inline_file("a/b", content)], outputs=["one", "two", "no"]
    )
    assert result.files == {"one": content}
    assert [output.get("omitted") for output in result.members["outputs"]] == [
        None,
        "over max_output_file_bytes",
        "not found",
    ]


def test_no_kind_of_link_or_special_file_is_returned(runner, tmp_path):
    (tmp_path / "outside").write_text("private")
    script = (
        f"ln -s {tmp_path}/outside soft; ln {tmp_path}/outside hard; ln -s {tmp_path} dir; mkfifo fifo; mkdir folder"
    )
    outputs = runner.run(script, outputs=["soft", "hard", "dir/outside", "fifo", "folder"])["outputs"]
    assert [set(output) for output in outputs] == [{"name", "omitted"}] * 5


def test_what_an_earlier_job_left_cannot_steer_a_write(runner, tmp_path):
    (tmp_path / "outside").write_text("private")
    links = f"ln -s {tmp_path}/outside soft; ln {tmp_path}/outside hard; ln -s {tmp_path} dir"
    runner.run(f"{links}; mkfifo fifo; touch x; chmod +x x", workspace="traps")
    files = [inline_file(name, "new ") for name in ("soft", "hard", "fifo", "x")]
    assert runner.run("test -x x && cat soft hard fifo", workspace="traps", files=files)["stdout"] == "new new new "
    assert "link" in runner.run("true", workspace="traps", files=[inline_file("dir/planted", "")])["stderr"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"outside": "private"}


def test_file_cannot_replace_the_script(runner):
    assert "rename" in runner.run("true", files=[inline_file("script", "id")])["stderr"]


def test_workspace_belongs_to_its_key_and_its_jobs_run_in_order(runner):
    jobs = [runner.client.submit(f"sleep 0.{3 - n}; echo {n} >> log; cat log", workspace="order") for n in range(3)]
    assert runner.client.wait(jobs[-1], 30).stdout == "0\n1\n2\n"
    with Client.from_config(runner.config_file, key_id="guest") as guest:
        assert guest.run("ls", workspace="order").stdout == ""
    assert "Choose one with --key" in runner.owner("workspace", "remove", "order").stderr
    assert runner.owner("workspace", "remove", "order", "--key", "default").returncode == 0
    assert runner.run("ls", workspace="order")["stdout"] == ""


def test_workspace_over_its_quota_fails_the_job_but_can_be_cleaned(runner):
    for script in ("head -c 300000 /dev/urandom > a", "head -c 300000 /dev/urandom > b; sleep 60"):
        result = runner.run(script, workspace="fat")
        assert (result["exit_code"], "max_workspace_bytes" in result["reason"]) == (-1, True)
    assert runner.run("rm a b", workspace="fat")["exit_code"] == 0


def test_workspaces_are_capped_and_expire(make_runner):
    runner = make_runner(max_workspaces=1)
    runner.run("touch kept", workspace="one")
    assert "max_workspaces" in runner.run("true", workspace="two")["stderr"]
    assert '"name": "one"' in runner.owner("workspace", "list", "--json").stdout
    runner.stop()
    (home,) = runner.state.glob("workspaces/*/one")
    os.utime(home, (0, 0))
    runner.start()
    wait_for(lambda: not home.exists(), "the expiry")
