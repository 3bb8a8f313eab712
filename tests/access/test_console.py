import pytest
from playwright.sync_api import expect

from tests.support.browsers import PHONE, chromium
from tests.support.consoles import Console
from tests.support.runners import SANDBOX

pytestmark = pytest.mark.needs("bwrap", "chromium")


def test_owner_grants_and_revokes_in_the_browser(make_runner):
    runner = make_runner(
        security=SANDBOX,
        job_secrets={"TOKEN": {"value": "quiet-river-81", "hosts": ["git.test"]}},
        key_policies={"default": {"may_ask": True, "allowed_secrets": ["TOKEN"]}},
    )
    client = runner.client
    with Console.of(runner) as console, chromium() as browser:
        page = browser.new_page(**PHONE)
        page.goto(console.address)
        for button, host, lasts in (("Allow for an hour", "*.cdn.test", False), ("Allow for good", "git.test", True)):
            job_id = client.request_access([host], "<b>packages</b>")
            client.status(job_id)
            page.goto(f"{console.root}/approvals")
            expect(page.get_by_text("<b>packages</b>")).to_be_visible()
            expect(page.locator(".warn", has_text="wildcard")).to_have_count(int(not lasts))
            page.get_by_role("button", name=button).click()
            assert ("expires_at" not in client.wait(job_id, 60).members["grants"][0]) == lasts

        page.goto(f"{console.root}/assistants")
        expect(page.get_by_text("TOKEN (at git.test)")).to_be_visible()
        page.locator("li", has_text="*.cdn.test").get_by_role("button", name="End").click()
        expect(page.get_by_text("Revoked *.cdn.test")).to_be_visible()
        assert client.box_info().members["info"]["hosts"] == ["git.test"]

        page.goto(f"{console.root}/jobs/{client.run('true').job_id}")
        expect(page.get_by_text("Secrets that it could use: TOKEN. Used: none.")).to_be_visible()
