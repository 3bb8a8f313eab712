"""Browser sign-in and XOAUTH2: real Dovecot, and a token server on loopback."""

import email
import json
import webbrowser
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from homing_pigeon.cli.init import init
from homing_pigeon.cli.login import login
from homing_pigeon.cli.mail_setup import MailSend
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import load_settings
from homing_pigeon.errors import ConfigError, PigeonError, UsageError
from homing_pigeon.events import OwnerNeeded
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.transports.email import oauth, web
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.transport import check_mailbox
from homing_pigeon.transports.interface import Outgoing, TransportError, Undeliverable
from tests.support.boxes import base_config
from tests.support.mail import NEEDS_DOVECOT, PASSWORD, MailServer, make_mail
from tests.support.oauth import CLIENT_ID, TokenServer

pytestmark = NEEDS_DOVECOT
REPLY = Outgoing(Subject("result", "a"), "{sealed}", reply_to="me@example.com")
both = pytest.mark.parametrize("service", ["google", "microsoft"], indirect=True)
microsoft = pytest.mark.parametrize("service", ["microsoft"], indirect=True)


@pytest.fixture(scope="module")
def tokens():
    with TokenServer() as server:
        yield server


@pytest.fixture(scope="module")
def dovecot(tokens):
    with MailServer(tokens=tokens) as server:
        yield server


@pytest.fixture
def service(request, tokens, mail, monkeypatch):
    tokens.reset(getattr(request, "param", "google"), mail.address)
    monkeypatch.setattr(web, "SEND_URLS", {"google": f"{tokens.url}/gmail", "microsoft": f"{tokens.url}/graph"})
    monkeypatch.setattr(webbrowser, "get", lambda: "a browser")
    monkeypatch.setattr(webbrowser, "open", lambda url: urlopen(url).read())
    return tokens


@pytest.fixture
def config(service, mail, tmp_path):
    write_config(tmp_path / "config.json", base_config(tmp_path, **mail.settings, **service.app))
    return tmp_path / "config.json"


@both
def test_mail_moves_both_ways_with_no_password(service, mail, make_end):
    end = make_end(**service.signed_in())
    mail.deliver(make_mail("[HOMING-PIGEON] job a", "{}"))
    end.transport.send(REPLY)
    assert (end.drain(), mail.submitted[0]["To"]) == (["a"], "me@example.com")
    assert len(service.access_tokens) == 1


@microsoft
def test_a_replaced_token_outlasts_a_restart_without_touching_the_config(service, make_end, tmp_path):
    end = make_end(**service.signed_in())
    before = (tmp_path / "config.json").read_bytes()
    for _ in range(3):
        end.drain()
        end.restart()
    (kept,) = (tmp_path / "state").glob("mail-token-*")
    (current,) = service.refresh_tokens
    assert current.encode() not in kept.read_bytes()
    assert (kept.stat().st_mode & 0o777, (tmp_path / "config.json").read_bytes()) == (0o600, before)
    service.refresh_tokens.clear()
    assert "reads" in make_end(**service.signed_in()).transport.check()


@microsoft
def test_a_replaced_token_that_cannot_be_written_is_still_used(service, make_end, monkeypatch):
    monkeypatch.setattr(oauth, "write_atomically", lambda *_: open("/dev/full/token"))  # noqa: PTH123, SIM115
    service.lifetime = 1
    end = make_end(**service.signed_in())
    assert end.drain() == end.drain() == []
    assert len(service.access_tokens) == 2


def test_an_expired_grant_tells_the_owner_once_what_to_do(service, make_end):
    end, pages = make_end(**service.signed_in()), []
    end.box.events.subscribe(OwnerNeeded, pages.append)
    service.refresh_tokens.clear()
    for _ in range(2):
        with pytest.raises(TransportError, match=r"pigeon login.*seven days"):
            end.drain()
    assert ["pigeon login" in page.advice for page in pages] == [True]


@pytest.mark.parametrize("use", [lambda end: end.drain(), lambda end: end.transport.send(REPLY)], ids=["imap", "smtp"])
def test_a_withdrawn_access_token_is_replaced(service, make_end, use):
    end = make_end(**service.signed_in())
    end.drain()
    (withdrawn,) = service.access_tokens
    service.access_tokens.clear()
    with pytest.raises(TransportError, match="refused the sign-in") as refusal:
        use(end)
    use(end)
    assert withdrawn not in str(refusal.value)


@pytest.mark.parametrize(("service", "way"), [("google", "gmail"), ("microsoft", "graph")], indirect=["service"])
def test_sending_over_https(service, make_end, way):
    end = make_end(**service.signed_in(), mail_send=way, smtp_host="")
    assert "HTTPS" in end.transport.check()
    service.access_tokens.clear()
    end.transport.send(REPLY)
    sent = email.message_from_bytes(service.sent[0])
    assert (sent["To"], sent.get_payload(decode=True)) == ("me@example.com", b"{sealed}\n")
    for service.send_status, kind in ((413, Undeliverable), (429, TransportError)):
        with pytest.raises(TransportError) as refusal:
            end.transport.send(REPLY)
        assert type(refusal.value) is kind


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mail_send": "graph"}, "mail_send"),
        ({"oauth_refresh_token": ""}, "pigeon login"),
        ({"oauth_provider": ""}, "oauth_provider"),
        ({"oauth_token_url": "http://localhost.invalid/token"}, "https"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(service, make_end, change, named):
    with pytest.raises(ConfigError, match=named):
        make_end(**service.signed_in() | change)


@both
def test_login_replaces_the_password(config, capsys):
    login(config)
    assert "reads" in check_mailbox(Account(load_settings(config)))
    assert PASSWORD not in config.read_text()
    assert read_config(config)["oauth_refresh_token"] not in "".join(capsys.readouterr())


@microsoft
def test_login_by_device_code_with_graph(config, capsys):
    login(config, device_code=True, mail_send=MailSend.graph)
    assert "LOFT1234" in capsys.readouterr().err
    assert "HTTPS" in check_mailbox(Account(load_settings(config)))


def test_a_redirect_with_the_wrong_state_is_ignored(config, service, monkeypatch):
    def browse(url):
        with pytest.raises(HTTPError, match="404"):
            urlopen(url.replace("state=", "state=x"))
        return urlopen(url).read()

    monkeypatch.setattr(webbrowser, "open", browse)
    login(config)
    assert len(service.codes) == 1


@pytest.mark.parametrize(
    ("service", "device_code", "change", "named"),
    [
        ("google", False, {"deny": True}, "access_denied"),
        ("microsoft", True, {"deny": True}, "authorization_declined"),
        ("google", True, {}, "no device code"),
        ("google", False, {"address": "someone.else@example.org"}, "Did you sign in as"),
    ],
    indirect=["service"],
)
def test_a_failed_login_changes_nothing(config, service, device_code, change, named):
    vars(service).update(change)
    before = config.read_bytes()
    with pytest.raises(PigeonError, match=named):
        login(config, device_code=device_code)
    assert config.read_bytes() == before


@microsoft
def test_login_for_settings_from_the_environment(service, mail, tmp_path, monkeypatch):
    monkeypatch.setenv("PIGEON_CONFIG", str(tmp_path / "absent.json"))
    for name, value in (mail.settings | service.app).items():
        monkeypatch.setenv(f"PIGEON_{name.upper()}", json.dumps(value).strip('"'))
    with pytest.raises(UsageError, match="--token-file"):
        login()
    login(token_file=tmp_path / "token")
    assert {(tmp_path / "token").read_text().strip()} == service.refresh_tokens


@microsoft
def test_init_signs_in_where_the_provider_takes_no_password(service, mail, tmp_path, monkeypatch):
    urls = {"authorize_url": f"{service.url}/authorize", "token_url": f"{service.url}/token", "device_url": None}
    monkeypatch.setitem(oauth.SERVICES, "microsoft", oauth.replace(oauth.SERVICES["microsoft"], **urls))
    servers = {name: value for name, value in mail.settings.items() if name.startswith(("imap", "smtp"))}
    config = tmp_path / "config.json"
    init(config, mail.address, provider="outlook", client_id=CLIENT_ID, base_dir=tmp_path, **servers)
    assert "reads" in check_mailbox(Account(load_settings(config)))
