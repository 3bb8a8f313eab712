"""Both ways against the reference runner, as a black box. `make reference` installs it."""

import json
import os
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.mail import make_mail, needs_dovecot
from tests.support.reference import reference_command, reference_config

pytestmark = pytest.mark.needs("homing-pigeon", "homing-pigeon-send-job")


def their_sender(*words, stdin=None):
    return subprocess.check_output(["homing-pigeon-send-job", *map(str, words)], input=stdin, text=True)


@contextmanager
def their_runner(folder, **settings):
    write_config(folder / "config.json", config := reference_config(folder, **settings))
    with (folder / "log").open("w") as log:
        env = os.environ | {"HOME": str(folder)}
        command = [*reference_command(), "--config", folder / "config.json"]
        process = subprocess.Popen(command, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield config
    finally:
        for member in (*psutil.Process(process.pid).children(recursive=True), process):
            member.kill()
        process.wait()


@needs_dovecot
@pytest.mark.parametrize("key_id", ["", "laptop"])
def test_their_sender_drives_our_runner_by_mail(make_runner, mail, tmp_path, key_id):
    runner = make_runner(additional_secrets={"laptop": new_secret()}, **mail.settings)
    secret = runner.config["additional_secrets"]["laptop"] if key_id else runner.config["shared_secret"]
    (tmp_path / "job.sh").write_text('echo "$1 $WORD"; exit 3')
    job = ("--script-file", tmp_path / "job.sh", "--arg", "žluť", "--env", "WORD=b", "--job-id", f"theirs{key_id}")
    message = their_sender("new", "--secret", secret, *job, *(["--key-id", key_id] if key_id else []))
    mail.deliver(make_mail(*message.split("\n\n", 1)))
    (reply,) = wait_for(lambda: [sent for sent in mail.submitted if sent["Subject"].endswith(f"theirs{key_id}")])
    said = their_sender("verify", "--secret", secret, "--job-id", f"theirs{key_id}", stdin=reply.get_content())
    result = json.loads(said[said.index("{") :])
    assert (result["exit_code"], result["stdout"]) == (3, "žluť b\n")


def test_our_client_drives_their_runner_by_folder(tmp_path):
    with their_runner(tmp_path, additional_secrets={"laptop": new_secret()}) as config:
        with Client.from_config(tmp_path / "config.json") as client:
            result = client.run('echo "$1"; exit 3', args=["žluť"], result_policy={"queries": [{"op": "tail"}]})
            assert (result.exit_code, result.stdout) == (3, "žluť\n")
            assert client.query(result.job_id, [{"op": "tail", "lines": 1}], 30)["answers"][0]["lines"] == ["žluť"]
        with Client.from_settings(config, key_id="laptop") as laptop:
            assert laptop.ping(30).stdout == "pong"


@needs_dovecot
def test_our_client_drives_their_runner_by_mail(mail, tmp_path):
    with their_runner(tmp_path, **mail.settings), Client.from_config(tmp_path / "config.json") as client:
        assert client.wait(client.submit("echo by mail"), 60).stdout == "by mail\n"
