import asyncio

import pytest
import trustme

from homing_pigeon.config.sections import NatsSettings
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.transports.interface import Outgoing, TransportError, Undeliverable
from homing_pigeon.transports.nats.broker import Broker
from tests.support.boxes import wait_for
from tests.support.broker import TOKEN, NatsServer
from tests.support.transports import JOB, Ends

needs_nats = pytest.mark.needs("nats-server")


@pytest.fixture
def broker(tmp_path):
    with NatsServer(tmp_path / "broker") as broker:
        yield broker


def exchange(ends, channel, subject=JOB):
    before = len(ends.accepted)
    channel.post(subject, "request")
    wait_for(lambda: len(ends.accepted) > before)
    ends.reply("result")
    return next(channel.replies(subject.reply, 20))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"token": ""}, "allow_unauthenticated"),
        ({"token": "", "user": "me", "allow_unauthenticated": True}, "user and password"),
        ({"user": "me", "password": TOKEN}, "either user and password, or token"),
        ({"url": ""}, "url must be"),
        ({"url": f"nats://me:{TOKEN}@127.0.0.1"}, "Credentials go in"),
        ({"subject": "jobs.>"}, "no space or wildcard"),
        ({"fleet": "home"}, "runner_id: missing"),
    ],
)
def test_bad_settings_stop_the_start(tmp_path, settings, advice):
    with pytest.raises(ConfigError, match=advice) as raised:
        Ends(tmp_path, **NatsServer(tmp_path).settings(**settings))
    assert TOKEN not in str(raised.value)


@needs_nats
def test_an_open_broker_can_be_allowed(tmp_path):
    with (
        NatsServer(tmp_path, "") as broker,
        Ends(tmp_path, **broker.settings(token="", allow_unauthenticated=True)) as ends,
    ):
        assert exchange(ends.start(), ends.channel()) == "result"


@needs_nats
@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"token": "wrong"}, "Check the user and password"), ({"fleet": "home"}, "needs JetStream")],
)
def test_the_check_names_the_fix(broker, tmp_path, settings, advice):
    with (
        Ends(tmp_path, runner_id="a", **broker.settings(**settings)) as ends,
        pytest.raises(TransportError, match=advice),
    ):
        ends.transport.check()


def test_a_broker_that_is_down_is_named(tmp_path):
    with Ends(tmp_path, **NatsServer(tmp_path).settings()) as ends, pytest.raises(TransportError, match="is running"):
        ends.transport.check()


@needs_nats
def test_subjects_that_the_account_may_not_use_are_errors(tmp_path):
    users = f'authorization {{ users: [{{user: me, password: "{TOKEN}", permissions: {{publish: x, subscribe: x}}}}] }}'
    with (
        NatsServer(tmp_path, users) as broker,
        Ends(tmp_path, **broker.settings(token="", user="me", password=TOKEN)) as ends,
    ):
        with pytest.raises(TransportError, match="Grant this account"):
            ends.transport.check()
        with pytest.raises(TransportError, match="Grant this account"):
            ends.transport.send(Outgoing(JOB.reply, "result"))


@needs_nats
def test_tls_is_verified(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    with (
        NatsServer(tmp_path, f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}') as broker,
        Ends(tmp_path, **broker.settings(url=f"tls://127.0.0.1:{broker.port}")) as ends,
    ):
        with pytest.raises(TransportError, match="SSL_CERT_FILE"):
            ends.transport.check()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert exchange(ends.start(), ends.channel()) == "result"


@needs_nats
def test_tls_never_falls_back_to_clear_text(broker, tmp_path):
    with (
        Ends(tmp_path, **broker.settings(url=f"tls://127.0.0.1:{broker.port}")) as ends,
        pytest.raises(TransportError, match="needs TLS"),
    ):
        ends.transport.check()


@needs_nats
def test_both_ends_outlast_a_restart_of_the_broker(broker, tmp_path):
    with Ends(tmp_path, **broker.settings()) as ends:
        channel = ends.start().channel()
        assert exchange(ends, channel) == "result"
        broker.stop()
        wait_for(lambda: ends.failures)
        with pytest.raises(TransportError):
            ends.reply("not buffered and lost")
        beats = ends.beats
        broker.start()
        wait_for(lambda: ends.beats > beats)
        assert exchange(ends, channel, Subject("job", "j2")) == "result"


@needs_nats
def test_a_sender_learns_that_no_runner_listens(broker, tmp_path):
    with Ends(tmp_path, **broker.settings()) as ends, pytest.raises(TransportError, match="No runner is listening"):
        ends.channel().post(JOB, "request")


@needs_nats
def test_a_message_past_the_payload_limit_is_undeliverable(broker, tmp_path):
    with Ends(tmp_path, **broker.settings()) as ends, pytest.raises(Undeliverable, match="max_payload of 1048576"):
        ends.transport.send(Outgoing(JOB.reply, "x" * 2**20))


@needs_nats
def test_every_id_gets_its_reply(broker, tmp_path):
    with Ends(tmp_path, **broker.settings()) as ends:
        channel = ends.start().channel()
        for ident in ("a.b", "a..b", ".a", "a."):
            assert exchange(ends, channel, Subject("job", ident)) == "result"


@needs_nats
def test_closing_works_just_after_a_reconnection_was_cancelled(broker):
    connection = Broker(NatsSettings(**broker.settings()["transport_nats"]))
    client = connection.client()

    async def cancel_a_wait_for_the_socket():  # as nats-py does if it is closed while it starts to reconnect
        waiting = asyncio.ensure_future(client._transport.wait_closed())
        await asyncio.sleep(0)
        waiting.cancel()

    connection.call(cancel_a_wait_for_the_socket())
    connection.close()
    assert client.is_closed
