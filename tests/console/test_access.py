"""Who gets into the console, and what a page may hold. These need no browser."""

import base64
import html
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from homing_pigeon.config.file import write_config
from tests.support.boxes import base_config, wait_for
from tests.support.consoles import Console, stranger
from tests.support.runners import free_port, pigeon

pytestmark = pytest.mark.needs("bwrap")

PAGES = ["/", "/jobs", "/jobs/first", "/jobs/first/output/stdout", "/approvals", "/changes", "/changes/site"]
PAGES += ["/assistants", "/oracle"]
ACTIONS = ["/pause", "/resume", "/jobs/first/stop", "/jobs/first/undo", "/approvals/approve", "/approvals/deny"]
ACTIONS += ["/changes/site/apply", "/changes/site/discard", "/assistants/revoke", "/oracle/ask"]
ODD = "<img id=planted src=x>\x1b[2J\u202e"


@pytest.fixture(scope="module", autouse=True)
def history(box):
    secret = box.config["additional_secrets"]["spare"]
    script = f"echo '{ODD}' {secret} | tee '<b id=planted>\u202e.txt'; printf {secret} | base64"
    script += f"; : '\n{base64.b64encode(secret.encode()).decode()}'"  # in JSON, this starts right after an escape
    assert box.run(script, job_id="first", workspace="site", env={"TOKEN": "senders-own"})["exit_code"] == 0
    box.careful.submit(f"# {ODD}\necho {secret}", job_id="waits")
    for padding in (0, 40, 70, 100, 150):  # so that some title is cut inside the secret
        box.run(f": {'x' * padding} {secret}; false")


def test_what_a_job_wrote_stays_text_and_no_secret_is_shown(box, console):
    assert console.post("/oracle/ask", question=f"planted {ODD}").ok
    for path in PAGES:
        page = console.get(path)
        assert page.ok, path
        assert not re.search("<(img|b) id=planted|\x1b|\u202e", page.text), path
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        for secret in (box.config["shared_secret"], *box.config["additional_secrets"].values()):
            assert secret[:12] not in page.text, path
    for path in ("/jobs/first", "/jobs/first/output/stdout", "/approvals", "/changes/site"):
        assert r"<img id=planted src=x>\x1b[2J\u202e" in html.unescape(console.get(path).text), path
    assert "senders-own" not in console.get("/jobs/first").text


def test_without_the_sign_in_nothing_is_shown_or_done(console):
    for path in [*PAGES, "/sign-in", "/sign-in?token=", "/sign-in?token=é", "/no-such-page"]:
        page = stranger().get(console.root + path)
        assert (page.status_code, "first" in page.text, page.cookies.keys()) == (403, False, []), path
    assert stranger().post(f"{console.root}/pause", {"csrf": console.csrf}).status_code == 403


def test_another_host_name_is_refused_but_a_tunnels_port_is_not(console):
    cookie = "; ".join(map("=".join, console.http.cookies.items()))
    for host, status in {"rebound.example": 403, "localhost.example": 403, "localhost:1234": 200}.items():
        assert stranger().get(console.root, headers={"Host": host, "Cookie": cookie}).status_code == status


@pytest.mark.parametrize("path", ACTIONS)
def test_an_action_needs_our_form_and_our_origin(console, path):
    address, form = console.root + path, {"csrf": console.csrf}
    assert console.http.post(address).status_code == console.post(path, csrf="wrong").status_code == 403
    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        assert console.http.post(address, form, headers={"Origin": origin}).status_code == 403
    assert console.http.get(address, params=form).status_code == 405


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/jobs/nothing", "There is no job nothing"),
        ("/jobs?before=x", "must be a whole number"),
        ("/jobs?outcome=fine", "status: Input should be"),
        ("/jobs/first/output/stdin", "stream: Input should be"),
        ("/jobs/first?file=9", "no longer among the changes"),
        ("/changes/nothing", "No folder named nothing"),
        ("/nothing", "no such page"),
    ],
)
def test_a_bad_address_is_explained(console, path, words):
    page = console.get(path)
    assert (page.status_code, words in page.text) == (404, True)


def test_a_huge_form_is_refused(console):
    assert console.post("/oracle/ask", question="x" * 70_000).status_code == 413


def test_a_job_with_an_open_network_finds_no_way_in(box, tmp_path):
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >{opened}.part && mv {opened}.part {opened}\n')
    opener.chmod(0o700)
    with Console.of(box, "--open", env={"BROWSER": str(opener)}) as console:
        wait_for(opened.exists)
        token, file = console.address.partition("=")[2], Path(urlsplit(opened.read_text().strip()).path)
        assert token not in opened.read_text()
        assert (token in file.read_text(), file.stat().st_mode & 0o077) == (True, 0)
        script = f"""
import http.client, os
connection = http.client.HTTPConnection("{urlsplit(console.root).netloc}")
connection.request("GET", "/jobs")
print(connection.getresponse().status, os.path.exists("{file}"), os.path.exists("{box.state}/control.sock"))
"""
        assert box.run(script, interpreter=["python3"])["stdout"] == "403 False False\n"
        console.sign_in()
        wait_for(lambda: not file.exists(), "the file's removal")


def test_a_taken_port_and_a_missing_box_are_explained(box, console, tmp_path):
    taken = box.owner("console", "--no-open", "--port", urlsplit(console.root).port)
    assert (taken.returncode, "Check --port" in taken.stderr, taken.stdout) == (69, True, "")
    write_config(tmp_path / "config.json", base_config(tmp_path))
    assert "There is no box here" in pigeon("console", "--no-open", "--config", tmp_path / "config.json").stderr


def test_a_job_that_may_reach_the_consoles_port_is_refused_there(make_runner):
    port = free_port()
    security = {"modes": {"confinement": "enforce"}, "confinement": {"allowed_hosts": [f"127.0.0.1:{port}"]}}
    runner = make_runner(security=security)
    script = f"""
import http.client, os, urllib.parse
connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["http_proxy"]).netloc)
connection.request("GET", "http://127.0.0.1:{port}/jobs")
page = connection.getresponse()
print(page.status, b"Sign in to the console" in page.read())
"""
    with Console.of(runner, "--no-open", "--port", port):
        assert runner.run(script, interpreter=["python3"])["stdout"] == "403 True\n"
