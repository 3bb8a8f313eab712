"""The consent page in Chromium, at a phone's size, behind real TLS."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.boxes import wait_for
from tests.support.browsers import PHONE, chromium
from tests.support.gateways import SignIn
from tests.support.web import Site

pytestmark = pytest.mark.needs("chromium", "caddy")


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        yield browser.new_context(ignore_https_errors=True, **PHONE).new_page()


@pytest.fixture
def start(behind_tls, page):
    with Site({"/back": b"Back at the assistant"}) as assistant:

        def start(name):
            back = f"{assistant.url}/back"
            client = behind_tls.register(client_name=name, redirect_uris=[back]).json()
            sign_in = SignIn(behind_tls, client["client_id"], redirect_uri=back)
            page.goto(sign_in.address)
            return sign_in

        yield start


def returned(page):
    expect(page.locator("body")).to_have_text("Back at the assistant", timeout=30_000)
    return dict(parse_qsl(urlsplit(page.url).query))


def test_the_owner_mistypes_and_then_allows(gateway, page, start, tmp_path):
    code = gateway.pair()
    sign_in = start("Claude")
    for fact in ("Claude", sign_in.query["redirect_uri"], "the key web", "Read 1 of your folders, and change 1"):
        wait_for(lambda fact=fact: fact in page.inner_text("main") or not page.reload(), fact)
    page.screenshot(path=tmp_path / "consent.png", full_page=True)
    page.get_by_label("Pairing code").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Tries left: 4", timeout=30_000)
    page.get_by_label("Pairing code").fill(code.lower())
    allow = page.get_by_role("button", name="Allow")
    assert allow.bounding_box()["height"] >= 44  # so the style passed the page's own content policy
    allow.tap()
    sign_in.code = returned(page)["code"]
    assert gateway.mcp(sign_in.exchange().json()["access_token"]).ok


def test_a_clients_name_stays_text_within_the_screen_and_the_owner_can_deny(page, start):
    start("<img src=x>\u202e" + "W" * 500)
    assert "<img src=x>\\u202eWWW" in page.inner_text("h1")
    assert page.evaluate("[document.images.length, document.documentElement.scrollWidth]") == [0, 360]
    page.get_by_role("button", name="Deny").tap()
    assert returned(page)["error"] == "access_denied"


def test_the_page_cannot_be_framed_or_cached(gateway):
    headers = SignIn(gateway).page().headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"
