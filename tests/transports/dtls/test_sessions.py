import hashlib
import random
import select
import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from OpenSSL import SSL

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import Unavailable
from homing_pigeon.protocol.keys import Key
from homing_pigeon.transports.dtls import identity, listener
from homing_pigeon.transports.dtls.dialer import Dialer
from homing_pigeon.transports.dtls.session import TEXT
from homing_pigeon.transports.interface import TransportError, Undeliverable
from homing_pigeon.transports.registry import _derived
from tests.support.boxes import wait_for
from tests.support.runners import free_port
from tests.support.transports import JOB, Ends


def make_ends(folder, **settings):
    return Ends(folder, transports=["dtls"], transport_dtls={"port": free_port()}, **settings)


@pytest.fixture
def ends(tmp_path):
    with make_ends(tmp_path, additional_secrets={"guest": new_secret()}) as ends:
        yield ends.start()


def seed_of(ends):
    return _derived(ends.box.settings.keyring.find(""), identity.PURPOSE)


def dial(ends):
    return closing(Dialer(ends.box.settings.transport_dtls, seed_of(ends), lambda _reply: None))


def socket_to(ends):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.connect(("127.0.0.1", ends.box.settings.transport_dtls.port))
    udp.settimeout(20)
    return udp


def hello():
    tls = SSL.Connection(identity.new_context())
    tls.set_ciphertext_mtu(identity.MTU)
    tls.set_connect_state()
    return tls, flight(tls)


def flight(tls, answer=b""):
    if answer:
        tls.bio_write(answer)
    with suppress(SSL.WantReadError):
        tls.do_handshake()
    return tls.bio_read(4096)


@contextmanager
def bad_path(ends):
    """A relay that loses a tenth of the datagrams each way, and lets others be overtaken."""
    chance, stop, seen = random.Random(7), threading.Event(), []

    def relay():
        held, sender = [], None
        while not stop.is_set():
            for source in (readable := select.select([near, far], [], [], 0.01)[0]):
                datagram, address = source.recvfrom(4096)
                sender = address if source is near else sender
                seen.append(len(datagram))
                if chance.random() > 0.1:
                    held.insert(chance.randint(0, len(held)), (source, datagram))
            while len(held) > (5 if readable else 0):
                source, datagram = held.pop()
                far.send(datagram) if source is near else near.sendto(datagram, sender)

    with socket.socket(type=socket.SOCK_DGRAM) as near, socket_to(ends) as far:
        near.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=relay)
        thread.start()
        where = ends.box.settings.transport_dtls.model_copy(update={"port": near.getsockname()[1]})
        try:
            yield ends.box.settings.replacing({"transport_dtls": where}), seen
        finally:
            stop.set()
            thread.join()


def test_a_megabyte_survives_loss_and_reordering_both_ways(ends):
    text = random.Random(0).randbytes(700_000).hex()
    with bad_path(ends) as (settings, sizes):
        channel = ends.channel(settings=settings)
        channel.post(JOB, text)
        ends.reply(text[::-1])
        assert next(channel.replies(JOB.reply, 30)) == text[::-1]
    assert [message.bodies for message in ends.accepted] == [(text,)]
    assert max(sizes) <= identity.MTU


def test_the_session_has_forward_secrecy(ends):
    with dial(ends) as dialer:
        assert dialer.session.tls.get_protocol_version_name() == "DTLSv1.2"
        assert dialer.session.tls.get_cipher_name().startswith("ECDHE-")


def test_the_derivation_never_changes():
    seed = _derived(Key("default", "test vector"), identity.PURPOSE)
    keys = b"".join(identity._key(seed, role).public_key().public_bytes_raw() for role in ("runner", "sender"))
    assert identity.server_name(seed) == b"a26b143a6190fe909ddf198be40a7267.v1.homing-pigeon.invalid"
    assert hashlib.sha256(keys).hexdigest()[:32] == "3980f73cffc44f27c827fcaadaf47135"


@pytest.mark.parametrize(
    ("level", "says", "hides"), [("none", "disclosure", "os_family"), ("family", "os_family", "os_release")]
)
def test_the_greeting_follows_the_setting(tmp_path, level, says, hides):
    with make_ends(tmp_path, dtls_greeting=level) as ends, dial(ends.start()) as dialer:
        assert says in dialer.greeting.platform
        assert hides not in dialer.greeting.platform


def test_a_sender_with_another_secret_is_told_so(ends):
    with pytest.raises(TransportError, match="do not share a key"):
        ends.channel(Key("default", new_secret())).post(JOB, "text")
    assert not ends.accepted


@pytest.mark.parametrize("wrong", ["sender", "runner"])
def test_knowing_the_name_is_not_enough_for_either_end(ends, monkeypatch, wrong):
    """One end presents a key that is not derived from the secret, while it still trusts the other."""
    set_identity = identity.set_identity

    def with_another_key(tls, seed, role):
        set_identity(tls, bytes(32) if role == wrong else seed, role)
        if role == wrong:
            tls.set_verify(SSL.VERIFY_PEER, lambda *_: True)

    monkeypatch.setattr(identity, "set_identity", with_another_key)
    with pytest.raises(TransportError, match="do not share a key"):
        ends.channel().post(JOB, "text")
    assert not ends.accepted


def test_a_reply_waits_for_a_sender_with_the_same_key(ends):
    first = ends.channel()
    first.post(JOB, "request")
    first.close()
    guest = ends.channel(ends.box.settings.keyring.find("guest"))
    assert not list(guest.replies(JOB.reply, 0))
    wait_for(lambda: ends.retries == 1)
    with pytest.raises(TransportError, match="not connected"):
        ends.reply("result")
    returning = ends.channel()
    assert not list(returning.replies(JOB.reply, 0))
    wait_for(lambda: ends.retries == 2)
    ends.reply("result")
    assert next(returning.replies(JOB.reply, 20)) == "result"


def test_an_unproved_address_gets_less_than_it_sent_and_costs_no_state(ends):
    with socket_to(ends) as udp:
        tls, first = hello()
        for junk in (b"", b"\x16", first[:30], b"\x17" + first[1:], bytes(1500)):
            udp.send(junk)
        udp.send(first)
        cookie = udp.recv(4096)
        assert len(cookie) < len(first)
        with socket_to(ends) as elsewhere:  # the cookie is good for one address only
            elsewhere.send(flight(tls, cookie))
            assert len(elsewhere.recv(4096)) == len(cookie)
    assert not ends.transport._listener.sessions


def test_damaged_datagrams_disturb_no_session(ends):
    chance, whole = random.Random(3), hello()[1]
    with dial(ends) as dialer, socket_to(ends) as elsewhere:
        for _ in range(30):
            for _ in range(10):
                damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
                damaged[chance.randrange(len(damaged))] = chance.randrange(256)
                elsewhere.send(damaged)
                dialer._udp.send(damaged)
            dialer.request(JOB, "text")
    assert len(ends.accepted) == 30


def test_unfinished_handshakes_are_capped_and_displace_no_session(ends):
    channel = ends.channel()
    channel.post(JOB, "request")
    for _ in range(listener.MAX_HANDSHAKES_FROM_ONE_HOST + 5):
        udp, tls = ends.enter_context(socket_to(ends)), SSL.Connection(identity.new_context())
        tls.set_tlsext_host_name(identity.server_name(seed_of(ends)))
        tls.set_ciphertext_mtu(identity.MTU)
        tls.set_connect_state()
        udp.send(flight(tls))
        udp.send(flight(tls, udp.recv(4096)))
        udp.recv(4096)
    assert len(ends.transport._listener.sessions) == listener.MAX_HANDSHAKES_FROM_ONE_HOST + 1
    ends.reply("result")
    assert next(channel.replies(JOB.reply, 20)) == "result"
    ends.channel().post(JOB, "a newcomer still gets in")


def test_an_oversized_request_is_refused_at_both_ends(tmp_path):
    with make_ends(tmp_path, max_job_bytes=5000) as ends, dial(ends.start()) as dialer:
        with pytest.raises(Undeliverable, match="max_job_bytes, 5000"):
            dialer.request(JOB, "x" * 5001)
        assert not dialer.deliver(dialer.session, TEXT + bytes(500_000))
        assert wait_for(lambda: ends.refused) == ["too_large"]


def test_a_request_that_was_not_recorded_gets_no_receipt(ends):
    ends.fault = Unavailable("the disk is full")
    with pytest.raises(TransportError, match="it was closed"):
        ends.channel().post(JOB, "text")


def test_no_runner_is_a_quick_and_clear_failure(tmp_path):
    with make_ends(tmp_path) as ends, pytest.raises(TransportError, match="nothing is listening"):
        ends.channel().post(JOB, "text")


def test_the_check_tells_a_free_port_from_a_running_runner(tmp_path):
    with make_ends(tmp_path) as ends:
        assert "is free" in ends.transport.check()
        assert "the runner answers" in ends.start().transport.check()
