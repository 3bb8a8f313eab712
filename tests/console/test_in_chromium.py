"""The console as its owner uses it: in Chromium, against a real runner."""

import pytest
from playwright.sync_api import expect

from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.browsers import PHONE, chromium
from tests.support.consoles import Console
from tests.support.web import Site

pytestmark = pytest.mark.needs("bwrap", "chromium")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, console):
    """On Now. The test fails if a script does, if the policy blocks anything, or if anything comes from elsewhere."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        "request": lambda request: request.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.goto(console.address)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert not faults


def go_to(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()
    page.wait_for_load_state()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_a_new_box_says_what_to_do_next(page):
    expect(page.locator("h1")).to_have_text("The box is well")
    for section, words in {"Jobs": "pigeon send", "Approvals": "config set approval", "Oracle": "scored yet"}.items():
        go_to(page, section)
        expect(page.locator("main")).to_contain_text(words)


def test_output_is_live_and_the_job_can_be_stopped_by_keyboard(box, page):
    page.evaluate("window.notReloaded = true")
    job = box.client.submit("for n in $(seq 600); do echo tick $n; sleep 0.1; done")
    page.get_by_role("button", name="Stop").focus()
    output = page.locator("#running pre")
    expect(output).to_contain_text("tick 1\n")
    expect(output).to_contain_text(f"tick {int(output.inner_text().split()[-1]) + 12}\n")
    assert output.evaluate("box => box.scrollTop > 0"), "it follows the end"
    page.keyboard.press("Enter")  # the button has kept its focus through the updates
    assert box.client.wait(job, 30).members["cancelled"]
    expect(page.locator("#latest")).to_contain_text("Cancelled")
    assert page.evaluate("window.notReloaded")


def test_pause_and_resume(box, page):
    press(page, "Pause all jobs")
    expect(page.locator("h1")).to_have_text("The box is paused")
    assert "paused" in box.run("true")["stderr"]
    press(page, "Resume")
    expect(page.locator("h1")).to_have_text("The box is well")
    assert box.run("true")["exit_code"] == 0


def test_each_button_decides_its_own_card_once(box, console, page):
    go_to(page, "Approvals")
    first = box.careful.submit("echo one", env={"MODE": "fast"})
    second = box.careful.submit("echo two")
    expect(page).to_have_title("(2) Approvals · Homing Pigeon")
    one, two = (page.locator("article", has_text=f"1| echo {word}") for word in ("one", "two"))
    expect(one).to_contain_text("MODE=fast")
    token = one.locator("[name=token]").first.input_value()
    one.get_by_role("button", name="Deny").click()
    assert "denied" in box.careful.wait(first, 30).members["stderr"]
    assert console.post("/approvals/approve", token=token).status_code == 409
    expect(one).to_have_count(0)  # the page drops a click that is made while the cards move
    two.get_by_role("button", name="Approve").click()
    assert box.careful.wait(second, 30).members["stdout"] == "two\n"
    expect(page.locator("main")).to_contain_text("No job waits for you")


def test_buttons_are_held_anew_each_time_the_cards_move(box, console, browser):
    for word in ("one", "two", "three"):
        box.careful.submit(f"echo {word}")
    with browser.new_page() as page:
        page.clock.install(time=0)
        page.goto(console.address)
        go_to(page, "Approvals")
        cards = page.locator("article")
        expect(cards).to_have_count(3)
        expect(cards.first.get_by_role("button", name="Deny")).to_be_enabled()
        page.clock.pause_at(3600)
        for left in (2, 1):
            console.post("/approvals/deny", token=cards.first.locator("[name=token]").first.input_value())
            wait_for(lambda left=left: page.evaluate("document.onvisibilitychange()") or cards.count() == left)
            page.clock.run_for(500)
            assert cards.first.get_by_role("button", name="Approve").is_disabled()
        page.clock.run_for(500)
        assert cards.first.get_by_role("button", name="Approve").is_enabled()


def test_search_then_see_what_was_printed_beside_what_was_told(box, page):
    box.run("echo postgres://app:$((111 * 111))pw@db/x; no-such-program", job_id="leaky")
    go_to(page, "Jobs")
    page.keyboard.press("/")
    page.keyboard.type("postgres")
    expect(page.locator("#jobs li")).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.get_by_label("Outcome").select_option("Succeeded")
    expect(page.locator("main")).to_contain_text("No job matches")
    page.get_by_label("Outcome").select_option("Failed")
    page.locator("#job-leaky a").click()
    printed, told = (page.locator("#output section").nth(side) for side in (0, 1))
    expect(printed).to_contain_text("app:12321pw@db")
    expect(told).to_contain_text("app:[REDACTED:url_password]@db")
    assert printed.bounding_box()["y"] == told.bounding_box()["y"]
    for words in ("No objection", "Likely failure", "Exit code 127", "The prediction was right"):
        expect(page.locator("#verdicts")).to_contain_text(words)


def test_apply_takes_only_the_diff_that_was_read(box, page):
    box.run("echo read >page.txt; echo junk >junk.txt", workspace="site")
    page.get_by_role("link", name="Changes to site").click()
    expect(page.locator("#review")).to_contain_text("+read")
    box.run("echo unread >page.txt", workspace="site")
    expect(page.get_by_text("The changes are no longer these")).to_be_visible()
    expect(page.locator("#review")).not_to_contain_text("+unread")
    press(page, "Apply all")
    expect(page.locator("#notice")).to_contain_text("Nothing was applied")
    page.get_by_role("link", name="Show the new ones").click()
    press(page, "Discard this")
    press(page, "Yes, discard this")
    expect(page.locator("#review")).not_to_contain_text("junk.txt")
    assert not list(box.site.iterdir())
    press(page, "Apply all")
    expect(page.locator("#notice")).to_have_text("Applied 1 change to site.")
    assert {file.name: file.read_text() for file in box.site.iterdir()} == {"page.txt": "unread\n"}


def test_undo_and_redo_a_job(box, console, page):
    box.run("echo old >note", workspace="notes")
    box.run("echo new >note", workspace="notes", job_id="rewrite")
    page.goto(f"{console.root}/jobs/rewrite")  # a plain address finds its way to the signed-in one
    expect(page.locator("#changes .remove")).to_have_text("-old")
    press(page, "Undo")
    press(page, "Yes, undo")
    expect(page.locator("#changes")).to_contain_text("Undone")
    assert box.run("cat note", workspace="notes")["stdout"] == "old\n"
    press(page, "Redo")
    expect(page.locator("#notice")).to_contain_text("Redid rewrite")
    assert box.run("cat note", workspace="notes")["stdout"] == "new\n"


def test_revoking_asks_first(box, page):
    with Client.from_config(box.config_file, key_id="spare") as spare:
        spare.run("true")
    go_to(page, "Assistants")
    card = page.locator("article", has=page.get_by_role("heading", name="spare", exact=True))
    expect(card).to_contain_text("Last used just now")
    card.get_by_role("button", name="Revoke").click()
    page.keyboard.press("Enter")  # on Cancel
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(card).to_contain_text("Active")
    card.get_by_role("button", name="Revoke").click()
    press(page, "Yes, revoke")
    expect(card).to_contain_text("Revoked")
    assert "from the console" in box.owner("inspect", "refusals").stdout


def test_the_oracle_shows_a_miss_and_answers(box, page):
    box.run("echo bread >note", workspace="notes")
    go_to(page, "Oracle")
    page.get_by_label("Ask the Oracle").fill("croissant")
    box.run("grep -c croissant note", workspace="notes", job_id="no-pastry")
    expect(page.locator("#misses")).to_contain_text("grep -c croissant")
    expect(page.locator(".chart circle").first).to_be_visible()
    page.keyboard.press("Enter")  # the question has outlasted the update
    expect(page.locator("#answers")).to_contain_text("no-pastry")


def test_no_other_port_is_sent_the_cookie(page):
    """A job may serve a page on loopback, and browsers do not keep cookies apart by port."""
    with Site({"/": b"<p>A job's page"}) as site:
        page.goto(site.url)
        assert page.context.cookies()
        assert page.context.cookies([site.url, f"{site.url}/s/", f"{site.url}/jobs"]) == []
        assert page.evaluate("localStorage.length") == 0


def test_every_page_fits_a_phone(box, console, browser):
    word = "w" * 64
    box.run(f"echo {word * 5} | tee {word}", job_id=word, workspace="site")
    box.careful.submit(f"echo {word * 5}")
    page = browser.new_page(**PHONE)
    page.goto(console.address)
    base = page.url
    for path in f" jobs jobs/{word} jobs/{word}/output/stdout approvals changes/site assistants oracle".split(" "):
        assert page.goto(base + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"], path
    page.close()


def test_the_page_says_when_the_runner_is_down_and_recovers(box, page):
    box.kill()
    expect(page.get_by_role("alert")).to_contain_text("The runner is stopped")
    box.start()
    expect(page.locator("h1")).to_have_text("The box is well")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_opened_file_signs_in_and_the_page_says_when_the_console_is_gone(box, page):
    with Console.of(box, "--open", env={"BROWSER": "true"}):
        (file,) = wait_for(lambda: [file for file in box.state.glob("console-*.html") if file.stat().st_size])
        page.goto(file.as_uri())
        expect(page.locator("h1")).to_have_text("The box is well")
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
