"""Long lists, outputs and diffs come a part at a time, and the parts add up."""

import html
import re

import pytest

from homing_pigeon.console.diffs import diff_rows
from homing_pigeon.control.key_powers import powers_of
from homing_pigeon.control.operations import masked, overview
from homing_pigeon.control.registry import Control
from homing_pigeon.execution.output import StreamWriter
from homing_pigeon.store.jobs import Ledger
from tests.support.boxes import make_box, receive_job, wait_for
from tests.support.consoles import Console
from tests.support.runners import SANDBOX

sandboxed = pytest.mark.needs("bwrap")


def link(page, words):
    found = re.search(rf'href="([^"]*)">{words}', page.text)
    return found and html.unescape(found[1])


def field(page, name):
    return html.unescape(re.search(rf'name="{name}" value="(.*?)"', page.text)[1])


@sandboxed
def test_jobs_are_filtered_and_paged(box, console):
    ids = [box.client.submit(f"exit {n % 2}", job_id=f"paged-{n}", workspace="paged") for n in range(53)]
    box.client.wait(ids[-1])
    box.run(f"# {'-' * 300}\necho Needle", job_id="deep", workspace="paged-not")

    def listed(page):
        return re.findall(r'<li id="job-(.*?)"', page.text)

    first = console.get("/jobs", workspace="paged")
    assert listed(first) + listed(console.get(link(first, "Older"))) == ids[::-1]
    assert listed(console.get("/jobs", workspace="paged", outcome="failed")) == ids[1::2][::-1]
    assert listed(console.get("/jobs", q=" needle ", key="default")) == ["deep"]
    assert "No job matches" in console.get("/jobs", q="needle", key="spare").text


@sandboxed
def test_a_long_output_is_read_in_parts_and_its_gap_is_named(box, console):
    box.run("seq 200000", job_id="long")
    job = console.get("/jobs/long")
    assert ("\n200000\n" in job.text, len(job.text) < 60_000) == (True, True)
    address, parts = link(job, "This is its end"), [""]
    while address:
        page = console.get(address)
        parts += [""] * ("were not kept" in page.text)
        parts[-1] += re.search(r"<pre[^>]*>\n(.*)</pre>", page.text, re.DOTALL)[1]
        address = link(page, "Later")
    whole, (head, tail) = "".join(f"{n}\n" for n in range(1, 200_001)), parts
    assert (head, whole.endswith(tail), len(tail) > 75_000) == (whole[:100_000], True, True)


@sandboxed
def test_a_large_diff_is_read_in_parts_and_a_stale_one_is_not_applied(box, console):
    box.run("seq 3000 >a-long; for n in $(seq 10 40); do echo $n >file-$n; done", workspace="site")
    first = console.get("/changes/site")
    assert "file-40" not in first.text
    assert "file-40" in console.get(link(first, "Next files")).text
    more = console.get(link(first, "This file goes on"))
    rest = console.get(link(more, "This file goes on"))
    lines = [re.findall(r"<span>\+(\d+)<", page.text) for page in (first, more, rest)]
    assert lines[0][:199] + lines[1] + lines[2] == [str(n) for n in range(1, 3001)]

    box.run("echo later >file-10", workspace="site")
    for action in ("apply", "discard"):
        for digest in (field(first, "digest"), ""):
            refused = console.post(f"/changes/site/{action}", digest=digest)
            assert (refused.status_code, "no longer those that were shown" in refused.text) == (409, True)
    assert not list(box.site.iterdir())
    assert console.post("/changes/site/discard", digest=field(console.get("/changes/site"), "digest")).ok


@sandboxed
@pytest.mark.parametrize("name", ["plain", " spaced ", "caf\u00e9", "turned\u202e", "back\\slash"])
def test_one_file_is_discarded_whatever_its_name(box, console, name):
    box.run(f"echo text >'{name}'", workspace="site")
    page = console.get("/changes/site")
    assert (
        "Nothing waits"
        in console.post("/changes/site/discard", digest=field(page, "digest"), file=field(page, "file")).text
    )


@sandboxed
def test_an_unchanged_page_is_not_made_again(box, console):
    def status(tag):
        return console.http.get(f"{console.root}/jobs", headers={"If-None-Match": tag}).status_code

    assert 304 in [status(console.get("/jobs").headers["ETag"]) for _ in range(3)]  # a tag also ages
    tag = console.get("/jobs").headers["ETag"]
    box.run("true")
    assert status(tag) == 200


def test_a_changed_line_that_looks_like_a_header_is_shown():
    diff = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -7,2 +7,2 @@\n same\n--- a/x\n+++ " + "y" * 600 + "\n"
    rows = list(diff_rows(diff))[1:]
    assert [row[:2] for row in rows] == [("same", 7), ("remove", 8), ("add", 8), ("add", None)]
    assert rows[2].text + rows[3].text == "+++ " + "y" * 600


@pytest.mark.parametrize("limit", [5, 7, 50])
def test_no_window_cuts_a_secret_or_a_character(tmp_path, limit):
    context = make_box(tmp_path)
    record, secret = receive_job(context), context.settings.shared_secret.get_secret_value()
    (folder := Ledger(context.db).folder(record)).mkdir(parents=True)
    writer = StreamWriter(folder, "stdout", 4096)
    writer.write(f"{'日本語' * 9}{secret}{'é' * 9}".encode())
    writer.close()
    text, start = "", 0
    while start < writer.size:
        window = masked.output_window(Control(context, "a test"), record.job_id, "stdout", limit, start)
        text, start = text + window.text, window.end
    assert re.fullmatch(f"{'日本語' * 9}({re.escape(masked.MASK)})+{'é' * 9}", text)


def test_accuracy_is_scored_by_the_period_that_fits(tmp_path):
    context = make_box(tmp_path)
    for day, correct in [(0, True), (0, False), (0, None), (3, True), (20, False)]:
        values = (receive_job(context).seq, 1e9 + day * 86_400, correct)
        context.db.execute("INSERT INTO opinions VALUES (?, 0, 'advise', '', '', 0, NULL, ?, ?)", values)
    history = overview.accuracy_history(Control(context, "a test"))
    assert (history.period, [score[1:] for score in history.scores]) == ("day", [(1, 1), (1, 0), (0, 1)])


@pytest.mark.parametrize(
    ("policy", "confinement", "sentences"),
    [
        (
            {},
            "off",
            [
                "Any script and your recipes (test), with no sandbox",
                "All that the runner's user can",
                "All that this machine can",
            ],
        ),
        ({"allowed_recipes": ["test"]}, "enforce", ["Your recipes (test), in the sandbox", "It has no file tools."]),
        ({"allowed_kinds": ["read_file"]}, "enforce", ["No programs."]),
        ({"allowed_script_sha384": ["0" * 96]}, "enforce", ["Only scripts that you pinned (1)"]),
        ({"allowed_hosts": ["example.org"], "max_timeout_sec": 90}, "enforce", ["Only example.org.", "up to 90 s"]),
        ({"max_args": 2, "approval": "always"}, "enforce", ["Max args: 2.", "Before every job."]),
    ],
)
def test_a_keys_powers_in_plain_words(tmp_path, policy, confinement, sentences):
    security, recipes = {"modes": {"confinement": confinement}}, {"test": {"script": "true"}}
    settings = make_box(tmp_path, key_policies={"default": policy}, security=security, recipes=recipes).settings
    text = " ".join(power.text for power in powers_of(settings.keyring.find(""), settings))
    assert [sentence for sentence in sentences if sentence not in text] == []


@sandboxed
def test_a_request_for_hosts_is_granted_and_then_shown_with_its_key(make_runner):
    runner = make_runner(security=SANDBOX, key_policies={"default": {"may_ask": True}})
    with Console.of(runner) as console:
        console.sign_in()
        runner.client.submit(kind="request_access", hosts=["packages.example"], reason="To install")
        wait_for(lambda: "Allow for good" in console.get("/approvals").text)
        card = console.get("/approvals")
        assert console.post("/approvals/approve", token=field(card, "token"), term=field(card, "term")).ok
        wait_for(lambda: "(granted for good). It may ask you for more." in console.get("/assistants").text)
