"""What the gateway refuses before it does any work, and how much it keeps."""

import asyncio

import httpx2
import pytest
from pydantic import AnyUrl
from starlette.applications import Starlette
from starlette.routing import Mount

from homing_pigeon.errors import UsageError
from homing_pigeon.gateway import clients, queue
from homing_pigeon.gateway.addresses import RedirectPolicy, public_origin
from homing_pigeon.gateway.state import open_database
from homing_pigeon.protocol.framing import Subject, join_text
from tests.support.gateways import SignIn


@pytest.mark.parametrize("path", ["/mcp", "/register", "/consent", "/token", "/authorize", "/"])
def test_another_host_or_origin_is_refused_on_every_path(gateway, path):
    assert gateway.post(path, headers={"Host": "other.example"}).status_code == 421
    for origin in ("https://other.example", "null", gateway.url.replace("https", "http")):
        assert gateway.post(path, headers={"Origin": origin}).status_code == 403
    assert (gateway.post(path, headers={"Origin": "https://claude.ai"}).status_code == 403) == (path != "/mcp")


def test_only_the_health_check_takes_any_host_and_no_queue_is_served_unasked(gateway):
    assert gateway.get("/healthz", headers={"Host": "other.example"}).text == "ok"
    assert gateway.get("/queue/jobs").status_code == 404


def test_large_bodies_are_refused(gateway):
    for path in ("/register", "/token", "/revoke", "/consent"):
        assert gateway.post(path, iter([b"x" * 17_000])).status_code == 413  # in chunks, with no length declared
    assert gateway.mcp(gateway.token(), params={"padding": "x" * 9_000_000}).status_code == 413
    assert SignIn(gateway, state="x" * 5000).authorize().status_code == 414


def test_malformed_bodies_are_the_clients_error(gateway):
    kinds = "application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"
    for path in ("/register", "/token", "/revoke", "/consent"):
        for kind in kinds:
            for body in (b"", b"\xff\x00", b"[" * 5000, b"client_id=%ff%00&request=%ff.%ff"):
                assert gateway.post(path, body, headers={"Content-Type": kind}).status_code in (400, 401)


def test_a_flood_of_registrations_is_capped_and_locks_nobody_out(gateway):
    approved = SignIn(gateway)
    tokens = approved.finish()
    for _ in range(3):
        gateway.pair()
        statuses = [gateway.register().status_code for _ in range(clients.NEW_CLIENTS_PER_HOUR + 1)]
        assert statuses == [201] * clients.NEW_CLIENTS_PER_HOUR + [429]
    unapproved = "SELECT count(*) FROM clients WHERE NOT EXISTS (SELECT 1 FROM grants WHERE client_id = clients.id)"
    assert gateway.sql(unapproved)[0][0] == clients.UNAPPROVED_CLIENTS_KEPT
    assert approved.refresh(tokens["refresh_token"]).ok
    code = gateway.pair()
    assert SignIn(gateway).type(code)


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("https://claude.ai/api/mcp/auth_callback", True),
        ("https://chatgpt.com/connector/oauth/abc", True),
        ("http://localhost:5000/any", True),
        ("http://[::1]:5000/any", True),
        ("cursor://editor/back", True),
        ("https://mine.example/back/here", True),
        ("https://mine.example/back/../elsewhere", False),
        ("https://mine.example/backyard", False),
        ("https://claude.ai/api/mcp/auth_callback/more", False),
        ("http://claude.ai/api/mcp/auth_callback", False),
        ("https://chatgpt.com.other.example/", False),
        ("https://chatgpt.com@other.example/", False),
        ("https://chatgpt.com:8443/", False),
        ("https://other.example\\@chatgpt.com/", False),
        ("http://localhost.other.example/", False),
        ("http://me@localhost/", False),
        ("http://localhost/#part", False),
        ("javascript://localhost/", False),
    ],
)
def test_return_addresses(address, allowed):
    assert RedirectPolicy(["https://Mine.example/back/*", "cursor://editor/back"]).allows(AnyUrl(address)) == allowed


@pytest.mark.parametrize("pattern", ["*", "https://*", "https://*.mine.example/", "http://mine.example/*", "data:,"])
def test_a_redirect_pattern_that_allows_too_much_is_refused(pattern):
    with pytest.raises(UsageError, match="--allow-redirect"):
        RedirectPolicy([pattern])


@pytest.mark.parametrize("text", ["https://mine.example", " HTTPS://Mine.Example:443/ ", "https://mine.example/mcp"])
def test_the_public_address_as_people_type_it(text):
    assert public_origin(text, "127.0.0.1", 1) == "https://mine.example"


@pytest.mark.parametrize("text", ["", "mine.example", "http://mine.example", "https://mine.example/a", "https://a:b@c"])
def test_a_bad_public_address_is_refused(text):
    with pytest.raises(UsageError, match="--url"):
        public_origin(text, "::", 1)


def test_a_full_queue_refuses_jobs_drops_old_replies_and_forgets_after_a_day(tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "MAX_JOBS", 3)
    monkeypatch.setattr(queue, "MAX_STORED_BYTES", 5000)

    async def fill(db):
        app = Starlette(routes=[Mount("", queue.QueueServer(db, "token", 10_000))])
        options = {"base_url": "http://queue", "headers": {"Authorization": "Bearer token"}}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), **options) as http:

            async def post(path, verb, number):
                return (await http.post(path, content=join_text(Subject(verb, f"n{number}"), "x" * 100))).status_code

            assert [await post("/jobs", "job", number) for number in range(4)] == [202, 202, 202, 429]
            assert {await post("/results", "result", number) for number in range(60)} == {202}
            assert [len((await http.get(f"/results?id={n}")).json()["results"]) for n in ("n0", "n59")] == [0, 1]
            db.execute("UPDATE jobs SET at = at - 86401")
            assert (await http.get("/jobs")).json()["jobs"] == []
            assert await post("/jobs", "job", 4) == 202

    with open_database(tmp_path / "queue.db", queue.QUEUE_SCHEMA) as db:
        asyncio.run(fill(db))
        assert db.execute("SELECT total(size) FROM results").fetchone()[0] <= 5000
