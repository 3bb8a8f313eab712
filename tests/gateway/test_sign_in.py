"""The OAuth that the MCP specification asks for, and the pairing code."""

import re

import pytest

from tests.support.gateways import CALLBACK, SignIn, returned
from tests.support.web import Site


def test_a_call_without_a_token_leads_to_the_metadata(gateway):
    challenge = gateway.post("/mcp", json={})
    assert challenge.status_code == 401
    address = re.search(r'resource_metadata="(.+?)"', challenge.headers["WWW-Authenticate"])[1]
    resource = gateway.get(address.removeprefix(gateway.url)).json()
    server = gateway.get("/.well-known/oauth-authorization-server").json()
    assert (resource["resource"], resource["authorization_servers"]) == (f"{gateway.url}/mcp", [server["issuer"]])
    assert server["code_challenge_methods_supported"] == ["S256"]


def test_tokens_outlast_a_restart_and_no_secret_is_stored_or_logged(gateway):
    client = gateway.register(token_endpoint_auth_method="client_secret_post").json()
    sign_in, code, secret = SignIn(gateway, client["client_id"]), gateway.pair(), client["client_secret"]
    assert sign_in.type(code)
    assert returned(sign_in.answer) == {"code": sign_in.code, "state": "a state & more", "iss": gateway.url}
    tokens = sign_in.exchange(client_secret=secret).json()
    session = gateway.open_session(tokens["access_token"])
    gateway.stop()
    kept = b"".join(file.read_bytes() for file in [*gateway.state.iterdir(), gateway.log_file])
    gateway.start()
    hidden = code.replace("-", ""), sign_in.code, secret, tokens["access_token"], *tokens["refresh_token"].split(".")
    assert [each for each in hidden if each.encode() in kept] == []
    assert {file.stat().st_mode & 0o077 for file in [gateway.state, *gateway.state.iterdir()]} == {0}
    assert "1042" in gateway.run(tokens["access_token"], "echo $((1000 + 42))", session)
    assert sign_in.refresh(tokens["refresh_token"], client_secret=secret).ok


def test_a_client_that_was_given_a_secret_must_show_it(gateway):
    client = gateway.register(token_endpoint_auth_method="client_secret_basic").json()
    sign_in = SignIn(gateway, client["client_id"])
    assert sign_in.type(gateway.pair())
    assert sign_in.exchange().status_code == 401
    assert sign_in.exchange(auth=(client["client_id"], "wrong")).status_code == 401
    assert sign_in.exchange(auth=(client["client_id"], client["client_secret"]), client_id=None).ok


@pytest.mark.parametrize("wrong_tries", [4, 5])
def test_a_pairing_code_has_five_tries_among_all_clients(gateway, wrong_tries):
    code = gateway.pair()
    assert not any(SignIn(gateway).type("wröng") for _ in range(wrong_tries))
    assert SignIn(gateway).type(code) == (wrong_tries < 5)


def test_a_pairing_code_works_once_as_people_type_it(gateway):
    replaced, code, sign_in = gateway.pair(), gateway.pair(), SignIn(gateway)
    assert not sign_in.type(replaced)
    assert "Tries left: 4" in sign_in.answer.text
    assert sign_in.type(f" {code.lower().replace('-', ' – ').replace('0', 'o').replace('1', 'l')}\r\n")
    assert not sign_in.type(code)


def test_a_pairing_code_lasts_ten_minutes(gateway):
    for age, taken in ((580, True), (601, False)):
        code = gateway.pair()
        gateway.sql(f"UPDATE pairing SET made_at = made_at - {age}")
        assert SignIn(gateway).type(code) == taken


def test_a_changed_consent_form_is_refused(gateway):
    signed = re.search(r'name="request" value="(.*?)"', SignIn(gateway).page().text)[1]
    other = re.search(r'name="request" value="(.*?)"', SignIn(gateway).page().text)[1]
    for request in ("", "é.é", f"{other.partition('.')[0]}.{signed.partition('.')[2]}"):
        assert gateway.post("/consent", {"request": request, "code": gateway.pair()}).status_code == 400


def test_a_code_needs_its_own_verifier_client_address_and_resource(gateway):
    sign_in = SignIn(gateway)
    assert sign_in.type(gateway.pair())
    for change in (
        {"code_verifier": "x" * 64},
        {"code_verifier": None},
        {"client_id": SignIn(gateway).client_id},
        {"redirect_uri": f"{CALLBACK}/other"},
        {"resource": "https://other.example/mcp"},
    ):
        assert sign_in.exchange(**change).status_code == 400, change
    tokens = sign_in.exchange().json()
    assert gateway.mcp(tokens["access_token"]).ok
    assert sign_in.exchange().json()["error"] == "invalid_grant"
    assert gateway.mcp(tokens["access_token"]).status_code == 401  # the second use ended the sign-in


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
    ],
)
def test_a_bad_authorization_request_goes_back_as_an_error(gateway, query, error):
    answer = returned(SignIn(gateway, **query).authorize())
    assert (answer["error"], answer["iss"]) == (error, gateway.url)


def test_an_older_client_needs_no_resource_and_may_ask_for_scopes_or_another_port(gateway):
    sign_in = SignIn(gateway, resource=None, scope="mine offline_access", redirect_uri="http://127.0.0.1:2/callback")
    assert sign_in.refresh(sign_in.finish()["refresh_token"], scope="mine").ok


def test_refresh_tokens_rotate_and_a_reused_one_ends_the_sign_in(gateway):
    sign_in = SignIn(gateway)
    first = latest = sign_in.finish()
    assert sign_in.refresh(first["refresh_token"], client_id=SignIn(gateway).client_id).status_code == 400
    assert sign_in.refresh(first["access_token"]).status_code == 400
    assert gateway.mcp(first["refresh_token"]).status_code == 401
    for _ in range(12):
        latest = sign_in.refresh(latest["refresh_token"]).json()
    assert gateway.sql("SELECT count(*) FROM access_tokens GROUP BY grant_id ORDER BY 1 DESC")[0][0] == 8
    assert gateway.mcp(latest["access_token"]).ok
    assert sign_in.refresh(first["refresh_token"]).json()["error"] == "invalid_grant"
    assert sign_in.refresh(latest["refresh_token"]).status_code == 400
    assert gateway.mcp(latest["access_token"]).status_code == 401


def test_codes_and_tokens_expire(gateway):
    late, sign_in = SignIn(gateway), SignIn(gateway)
    tokens = sign_in.finish()
    assert late.type(gateway.pair())
    gateway.sql("UPDATE grants SET expires_at = expires_at - 301")
    gateway.sql("UPDATE access_tokens SET expires_at = expires_at - 3601")
    assert late.exchange().status_code == 400
    assert gateway.mcp(tokens["access_token"]).status_code == 401
    tokens = sign_in.refresh(tokens["refresh_token"]).json()
    gateway.sql("UPDATE grants SET expires_at = expires_at - 90 * 86400 - 1")
    assert sign_in.refresh(tokens["refresh_token"]).status_code == 400


def test_tokens_issued_under_another_url_are_refused(gateway):
    sign_in = SignIn(gateway)
    tokens = sign_in.finish()
    gateway.sql("UPDATE grants SET request = replace(request, 'https://localhost', 'https://before.example')")
    assert gateway.mcp(tokens["access_token"]).status_code == 401
    assert sign_in.refresh(tokens["refresh_token"]).status_code == 400


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_can_revoke_only_its_own_sign_in(gateway, kind):
    sign_in = SignIn(gateway)
    tokens = sign_in.finish()
    for client_id, status in ((SignIn(gateway).client_id, 200), (sign_in.client_id, 401)):
        assert gateway.post("/revoke", {"token": tokens[kind], "client_id": client_id}).ok
        assert gateway.mcp(tokens["access_token"]).status_code == status
    assert sign_in.refresh(tokens["refresh_token"]).status_code == 400


def test_only_allowed_return_addresses_register_or_are_redirected_to(gateway):
    assert gateway.register(redirect_uris=["https://mine.example/back/here"]).status_code == 201
    refusal = gateway.register(redirect_uris=[CALLBACK, "https://other.example/back"])
    assert (refusal.status_code, refusal.json()["error"]) == (400, "invalid_redirect_uri")
    for query in ({"redirect_uri": "https://mine.example/back/here"}, {"client_id": "unknown"}):
        page = SignIn(gateway, **query).authorize()
        assert (page.status_code, page.headers["Content-Type"]) == (400, "text/html; charset=utf-8")


def test_a_metadata_document_stands_in_for_registration_and_is_fetched_once(gateway, site, publish):
    methods = {"token_endpoint_auth_method": "private_key_jwt", "token_endpoint_auth_methods_supported": ["none"]}
    sign_in = SignIn(gateway, publish(**methods))
    assert "published by <strong>127.0.0.1" in sign_in.page().text
    assert sign_in.refresh(sign_in.finish()["refresh_token"]).ok
    assert site.requests.count(sign_in.client_id.removeprefix(site.url)) == 1


def test_a_bad_metadata_document_is_refused_with_its_cause(gateway, site, publish):
    site.pages["/moved"] = 302, {"Location": publish(client_id=f"{site.url}/moved")}
    for client_id, cause in {
        publish(client_id=f"{site.url}/another"): "own address",
        publish(redirect_uris=[]): "not JSON with",
        publish(token_endpoint_auth_method="client_secret_post"): "auth method",
        publish(padding="x" * 17_000): "could not be fetched",
        f"{site.url}/moved": "could not be fetched",
        f"{site.url}/": "with a path",
        publish().replace("https", "http"): "must be https",
    }.items():
        page = SignIn(gateway, client_id).authorize()
        assert (page.status_code, cause in page.text) == (400, True), cause
    elsewhere = "https://other.example/back"
    assert SignIn(gateway, publish(redirect_uris=[elsewhere]), redirect_uri=elsewhere).authorize().status_code == 400


def test_a_metadata_document_at_a_private_address_is_not_fetched(gateway, ca_file, publish):
    with Site({}, ca_file) as unlisted:
        assert SignIn(gateway, publish(on=unlisted)).authorize().status_code == 400
        assert unlisted.requests == []
