import os
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.folder_watch import QUIET_SEC
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.senses import listeners
from homing_pigeon.senses.kit import Sense
from homing_pigeon.store.revocations import revoke_fingerprint
from tests.support.boxes import wait_for
from tests.support.runners import free_port
from tests.support.senses import SECRETS, signed_alert


def drop(watch, content, name="alert.json"):
    (staged := watch.inbox.parent / "staged").write_bytes(content)
    # A new, unsigned file that lands before the listener has started counts as still being written.
    os.utime(staged, (time.time() - 2 * QUIET_SEC,) * 2)
    staged.rename(watch.inbox / name)


def tell(port, content):
    """Returns what came back before the listener closed the connection."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as line:
        line.sendall(content)
        line.shutdown(socket.SHUT_WR)
        return line.recv(100)


def test_a_file_as_an_editor_saves_it_is_taken_and_removed(make_watch):
    watch = make_watch()
    (watch.inbox / "A.JSON").write_bytes(b"\xef\xbb\xbf" + signed_alert() + b"\r\n")
    wait_for(lambda: not list(watch.inbox.iterdir()), "the file to go")
    assert watch.titles == ["Warm"]


def test_files_that_came_while_the_runner_was_stopped_are_taken(make_watch):
    watch = make_watch()
    watch.stop()
    drop(watch, signed_alert())
    watch = make_watch()
    assert wait_for(lambda: watch.titles) == ["Warm"]


def test_a_refused_file_is_kept_until_it_expires(make_watch):
    watch = make_watch()
    drop(watch, b"not an alert")
    kept = watch.inbox / "refused" / "alert.json"
    wait_for(kept.exists)
    watch.senses.sweep(time.time())
    assert (watch.refusals, kept.read_bytes()) == (["unsigned"], b"not an alert")
    watch.senses.sweep(time.time() + 8 * 86_400)
    assert not kept.exists()


def test_the_kit_files_what_json_cannot_hold_and_names_the_box(make_watch, tmp_path):
    watch = make_watch(runner_id="bench", security={"modes": {"audience": "enforce"}})
    Sense("lab", SECRETS["lab"], watch.inbox, "other").alert(None, "low", "Elsewhere")
    Sense("lab", SECRETS["lab"], watch.inbox, "bench").alert("a", "low", "Né", {"loss": float("nan"), "in": tmp_path})
    wait_for(lambda: watch.titles and watch.refusals)
    assert (watch.titles, watch.refusals) == (["Né"], ["audience"])
    assert watch.senses.query({})[0]["detail"] == {"loss": "NaN", "in": str(tmp_path)}


def test_the_socket_records_an_alert_before_it_hangs_up_and_says_nothing(make_watch):
    watch = make_watch(local_signal_port=(port := free_port()))
    assert tell(port, signed_alert()) == b""
    assert watch.titles == ["Warm"]


def test_what_a_local_listener_refuses(make_watch):
    watch = make_watch(local_signal_port=(port := free_port()))
    owner = watch.box.settings.shared_secret.get_secret_value()
    revoke_fingerprint(watch.box.db, watch.box.settings.keyring.find("oven-key").fingerprint, "oven-key")
    cases = [
        (signed_alert(secret=new_secret()), "bad_signature"),
        (signed_alert().replace(b"Warm", b"Cold"), "bad_signature"),
        (signed_alert("oven"), "bad_signature"),
        (signed_alert(secret=owner, key_id="", kind="exec", script="true"), "policy"),
        (signed_alert(issued_at=format_time(time.time() - 4000)), "expired"),
        (signed_alert(issued_at=format_time(time.time() + 4000)), "expired"),
        (signed_alert(type="query"), "invalid"),
        (signed_alert(job_id=["a"]), "invalid"),
        (b"\xff\0" * 100, "unsigned"),
    ]
    for content, _ in cases:
        tell(port, content)
    assert (watch.titles, watch.refusals) == ([], [reason for _, reason in cases])


def test_an_endless_stream_is_cut_off(make_watch):
    watch = make_watch(local_signal_port=(port := free_port()))
    with socket.create_connection(("127.0.0.1", port), timeout=30) as line, pytest.raises(ConnectionError):
        while True:
            line.sendall(b"x" * 65536)
    assert watch.refusals == ["too_large"]


def test_silent_clients_delay_nobody_and_the_oldest_are_dropped(make_watch, monkeypatch):
    monkeypatch.setattr(listeners, "CONNECTION_SEC", 600)
    watch = make_watch(local_signal_port=(port := free_port()))
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(70)]
        tell(port, signed_alert())
        assert (watch.titles, silent[0].recv(1)) == (["Warm"], b"")


def test_a_silent_client_is_dropped_in_time(make_watch, monkeypatch):
    monkeypatch.setattr(listeners, "CONNECTION_SEC", 0.05)
    make_watch(local_signal_port=(port := free_port()))
    with socket.create_connection(("127.0.0.1", port), 30) as line:
        assert line.recv(1) == b""


@pytest.mark.parametrize("settings", [{"sensors": {}}, {"local_signals": False}])
def test_no_port_is_opened_unless_it_is_needed(make_watch, settings):
    make_watch(local_signal_port=(port := free_port()), **settings)
    with pytest.raises(ConnectionRefusedError):
        tell(port, signed_alert())


def test_a_port_in_use_is_named_and_taken_once_it_is_free(make_watch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as other:
        watch = make_watch(local_signal_port=(port := other.getsockname()[1]))
        wait_for(lambda: "change local_signal_port" in caplog.text)

    def heard():
        with suppress(ConnectionRefusedError):
            tell(port, signed_alert())
        return watch.titles

    assert wait_for(heard) == ["Warm"]
