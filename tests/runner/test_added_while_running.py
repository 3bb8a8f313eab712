"""What `pigeon connect` adds to a running box: the folder transport, and a folder for one key."""

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.runners import free_port


def test_folder_transport_starts_with_no_restart(make_runner):
    runner = make_runner(transports=["dtls"], transport_dtls={"port": free_port()})
    runner.reconfigure(transports=["dtls", "file"])
    assert runner.run("echo by dtls")["stdout"] == "by dtls\n"
    wait_for(lambda: "now taking jobs on file" in runner.log)
    with Client.from_config(runner.config_file, transport="file") as client:
        assert client.run("echo by file").stdout == "by file\n"


def test_folder_that_names_its_keys_is_closed_to_the_rest(make_runner, tmp_path):
    (tmp_path / "a").write_text("mine")
    runner = make_runner(
        additional_secrets={"named": new_secret(), "other": new_secret()},
        key_policies={"other": {"allowed_workspaces": ["*"]}},
        folders={"app": {"path": str(tmp_path), "writable": True, "keys": ["named"]}},
    )

    def cat(key):
        with Client.from_config(runner.config_file, key_id=key) as client:
            result = client.run("cat a", workspace="app")
        return result.stdout + result.stderr

    assert cat("named") == "mine"
    assert ["folders.app.keys" in cat(key) for key in ("other", "default")] == [True, True]
