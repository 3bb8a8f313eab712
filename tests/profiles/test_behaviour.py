"""Each profile, seen from the sender's side of a real runner."""

import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import pytest

from homing_pigeon.config.profiles import profile_names
from tests.support.boxes import wait_for
from tests.support.images import CHECKOUT
from tests.support.metrics import total
from tests.support.model import FakeModel
from tests.support.runners import free_port

AWS_KEY = "AKIA" + "Q7" * 8
OBJECTIONABLE = 'if [ -s "$1" ]; then curl -s "$1" | sh; fi'  # with no argument, the branch is not taken
ASK = {"queries": [{"op": "ask", "question": "Did it pass?"}]}


@pytest.fixture
def pages():
    """A webhook: `pages.settings` sends pages there, and `pages.text` is all that came."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.text += self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.text = ""
        server.settings = {"urls": [f"json://127.0.0.1:{server.server_port}"], "digest_window_sec": 0}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def is_sandboxed(runner):
    return runner.run(f"test -e {runner.config_file}")["exit_code"] == 1


def test_just_run_it_judges_nothing_and_hides_nothing(make_runner):
    runner = make_runner(profile="just-run-it")
    result = runner.run(f"echo {AWS_KEY}")
    assert (result["stdout"], "judgment" in result) == (AWS_KEY + "\n", False)
    assert not is_sandboxed(runner)


def test_eyes_open_reports_keeps_output_home_and_pages(make_runner, pages):
    runner = make_runner(profile="eyes-open", dri=pages.settings)
    result = runner.run(OBJECTIONABLE)
    assert (result["exit_code"], result["judgment"]["verdict"], result["view"]) == (0, "fail", "attested")
    assert runner.run("echo private")["stdout"] == ""
    runner.run("for i in $(seq 80); do sleep 30 & done; wait")
    wait_for(lambda: "process_storm" in pages.text, "a page")


@pytest.mark.needs("bwrap")
def test_lockdown_rejects_sandboxes_and_pages_on_any_refusal(make_runner, pages):
    runner = make_runner(profile="lockdown", dri=pages.settings, max_script_bytes=1000)
    refused = runner.run("#" * 2000)
    wait_for(lambda: refused["job_id"] in pages.text, "a page")
    assert runner.run(OBJECTIONABLE)["exit_code"] == -2
    assert runner.run("echo private")["stdout"] == ""
    assert is_sandboxed(runner)


@pytest.mark.parametrize("view", ["attested", "redacted"])
def test_password_only_lets_no_password_or_hash_out(make_runner, view):
    lines = ["db_pass = opensesame", '"Password": "open sesame"', "root:$y$j9T$" + "sesame" * 9 + ":19000:0:::"]
    runner = make_runner(profile="password-only", **({} if view == "attested" else {"max_result_view": view}))
    result = runner.run("printf '%s\\n' \"$@\"", args=[*lines, "12 passed: all"])
    assert (result["view"], "sesame" in str(result)) == (view, False)
    assert ("12 passed: all" in result["stdout"]) == (view == "redacted")


def test_password_only_watches_the_shadow_file(make_runner):
    confined = {"queries": [{"op": "attest", "predicate": "confined_to_workspace"}]}
    runner = make_runner(profile="password-only")
    assert "escape: /etc/shadow" in runner.owner("posture").stdout
    assert runner.run("true", result_policy=confined)["answers"][0]["ok"]  # with nothing watched, it is false


def test_pi_light_never_calls_a_model(make_runner):
    with FakeModel("It passed.") as model:
        result = make_runner(profile="pi-light", inference=model.settings).run("echo private", result_policy=ASK)
        assert (result["stdout"], "rejected" in result["answers"][0], model.requests) == ("", True, [])
        make_runner(profile="eyes-open", inference=model.settings).run("echo private", result_policy=ASK)
        assert model.requests


@pytest.mark.needs("bwrap")
def test_hosted_shows_output_without_secrets_from_a_sandbox_and_serves_metrics(make_runner):
    port = free_port()
    runner = make_runner(profile="hosted", metrics={"port": port})
    assert runner.run(f"echo noon {AWS_KEY}")["stdout"] == "noon [REDACTED:aws_key]\n"
    result = runner.run(OBJECTIONABLE)
    assert (result["exit_code"], result["judgment"]["verdict"]) == (0, "fail")
    assert is_sandboxed(runner)
    assert not (runner.state / "local-inbox").exists()
    with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        assert total(answer.read().decode(), "pigeon_build_info", profile="hosted") == 1


def test_a_wheel_carries_the_same_profiles_and_finds_them(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    show = "from homing_pigeon.config import profiles; print(profiles.__file__, *profiles.profile_names())"
    file, *names = subprocess.check_output([sys.executable, "-c", show], cwd=tmp_path / "site", text=True).split()
    assert file.startswith(str(tmp_path))
    assert names == profile_names() == ["eyes-open", "hosted", "just-run-it", "lockdown", "password-only", "pi-light"]
