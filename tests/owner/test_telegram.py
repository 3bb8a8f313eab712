import time

import pytest

from homing_pigeon.control.operations.box import resume
from homing_pigeon.control.registry import Control
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.owner import bot
from homing_pigeon.owner.conversation import MOST_PENDING
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.pause import is_paused
from homing_pigeon.transports.interface import TransportError
from tests.support.boxes import wait_for
from tests.support.owner import AWS_KEY, finish_job, hold_job
from tests.support.runners import free_port
from tests.support.telegram import OWNER, STRANGER, TOKEN, Refusal, units


def verdicts(box):
    return [reason for _, reason in Approvals(box).due(time.time())]


@pytest.mark.parametrize(("label", "verdict"), [("Approve", None), ("Deny", "the owner denied it")])
def test_one_tap_decides_and_a_second_changes_nothing(lines, telegram, label, verdict):
    box = lines.start(dri=telegram.dri())
    record = hold_job(box)
    card = telegram.message_with("1| echo hello")
    first = telegram.tap(card, label)
    replays = [telegram.tap(card, "Approve"), telegram.tap(card, "Deny")]
    telegram.wait_until_read()
    assert verdicts(box) == [verdict]
    assert record.job_id in telegram.toasts[first]
    assert all("Nothing was changed" in telegram.toasts[replay] for replay in replays)
    assert card["reply_markup"] is None


@pytest.mark.parametrize("who", [{"user": STRANGER}, {"chat": STRANGER}, {"user": STRANGER, "chat": STRANGER}])
def test_a_stranger_gets_silence(lines, telegram, who):
    box = lines.start(dri=telegram.dri())
    hold_job(box)
    telegram.tap(telegram.message_with("echo hello"), "Approve", **who)
    telegram.write("/stop", **who)
    telegram.push({"edited_message": {"chat": {"id": OWNER}, "from": {"id": OWNER}, "text": "/stop"}})
    assert "not paused" in telegram.ask("/status")
    assert (verdicts(box), telegram.toasts, len(telegram.messages)) == ([], {}, 2)


def test_in_a_group_only_the_named_user_is_heard(lines, telegram):
    telegram.chat_id = -1001
    box = lines.start(dri=telegram.dri(telegram_user_id=OWNER))
    telegram.write("/stop", user=STRANGER)
    assert "not paused" in telegram.ask("/status@pigeon_bot")
    assert not is_paused(box.db)


@pytest.mark.parametrize(("chat_id", "chat"), [(-1001, {}), (OWNER, {"telegram": False})])
def test_a_box_that_hears_nobody_only_sends(lines, telegram, chat_id, chat):
    telegram.chat_id = chat_id
    hold_job(lines.start(dri=telegram.dri(), chat=chat))
    assert telegram.message_with("Answer on the box")["buttons"] == {}
    assert "getUpdates" not in telegram.calls


def test_markup_and_control_characters_stay_text(lines, telegram):
    hold_job(lines.start(dri=telegram.dri()), f"echo '<b>😀</b> [x](https://a.invalid) /stop \u202e' {AWS_KEY}")
    card = telegram.message_with("<b>😀</b> [x](https://a.invalid) /stop \\u202e' [REDACTED:aws_key]")
    assert "parse_mode" not in card
    assert card["entities"] == [{"type": "pre", "offset": 0, "length": units(card["text"])}]
    assert card["link_preview_options"] == {"is_disabled": True}


@pytest.mark.parametrize("filler", ["echo line\n" * 2000, "😀" * 2100], ids=["long", "wide"])
def test_a_long_script_comes_whole_as_a_file(lines, telegram, filler):
    box = lines.start(dri=telegram.dri())
    hold_job(box, f"{filler}\nthe-last-command")
    card = telegram.message_with("read the file")
    assert card["document"].endswith("| the-last-command\n")
    telegram.tap(card, "Approve")
    assert wait_for(lambda: verdicts(box)) == [None]


def test_a_job_that_cannot_be_shown_cannot_be_approved_from_the_phone(lines, telegram):
    box = lines.start(dri=telegram.dri(), redact_patterns_extra={"memo": "memo=.*"})
    hold_job(box, "memo=1; echo hidden")
    assert list(telegram.message_with("Redaction hides")["buttons"]) == ["Deny"]


def test_cards_wait_out_a_restart_and_a_decided_job_gets_none(lines, telegram):
    box = lines.start(dri=telegram.dri())
    lines.stop()
    decided, _ = hold_job(box, "echo decided"), hold_job(box, "echo open")
    Approvals(box).decide(Approvals(box).for_job(decided.job_id).token, "denied", "a test")
    lines.restart()
    card = telegram.message_with("echo open")
    lines.restart()
    telegram.tap(card, "Approve")
    telegram.message_with("is approved")
    assert len(telegram.messages) == 2


def test_stop_does_not_wait_for_the_model_and_chat_cannot_undo_it(lines, telegram, model):
    box = lines.start(dri=telegram.dri(), inference=model.settings)
    model.awake.clear()
    telegram.write("How are you?")
    wait_for(lambda: model.requests)
    assert "Stopped" in telegram.ask(" /STOP ")
    model.awake.set()
    telegram.message_with("All is well")
    assert "on the box" in telegram.ask("/resume")
    assert is_paused(box.db)


def test_an_update_that_comes_again_has_no_second_effect(lines, telegram):
    box = lines.start(dri=telegram.dri())
    update = telegram.write("/stop")
    telegram.message_with("Stopped")
    assert resume(Control(box, "a test"))
    telegram.push(update)
    assert "not paused" in telegram.ask("/status")


def test_numbering_may_start_lower_after_a_quiet_spell(lines, telegram):
    box = lines.start(dri=telegram.dri())
    telegram.ask("/status")
    telegram.wait_until_read()
    kv = KeyValueStore(box.db, f"telegram.{TOKEN.partition(':')[0]}.")
    assert kv.get("offset") == telegram.next_update_id
    telegram.end_poll()
    wait_for(lambda: kv.get("offset") is None)
    telegram.next_update_id = 5
    assert "/search" in telegram.ask("/help")


def test_the_conversation_is_remembered_across_a_restart(lines, telegram, model):
    box = lines.start(dri=telegram.dri(), inference=model.settings)
    build = finish_job(box, "make build", "failed", exit_code=2)
    finish_job(box, "date")
    assert telegram.ask("Did the build fail?") == f"All is well.\n\nFrom: job {build}"
    lines.restart()
    assert telegram.ask("Why?").endswith(f"From: job {build}")
    assert [message["role"] for message in model.requests[1]["messages"]] == ["system", "user", "assistant", "user"]
    assert "Did the build fail?" in model.prompts[1]


def test_too_many_questions_get_a_quick_refusal(lines, telegram, model):
    lines.start(dri=telegram.dri(), inference=model.settings)
    model.awake.clear()
    for number in range(MOST_PENDING):
        telegram.write(f"Question {number}")
    assert "already waiting" in telegram.ask("One more")
    assert "Stopped" in telegram.ask("/stop")
    model.awake.set()


def test_the_bot_keeps_to_the_rate_and_obeys_retry_after(telegram, monkeypatch):
    naps = []
    monkeypatch.setattr(bot, "time", type("Clock", (), {"monotonic": lambda: 1000.0, "sleep": naps.append}))
    sender = bot.Bot(telegram.url, TOKEN, str(OWNER))
    for _ in range(12):
        sender.say("hello")
    assert naps == [0] * 10 + [1, 2]
    telegram.failure = Refusal(429, "Too Many Requests", retry_after=30)
    with pytest.raises(TransportError):
        sender.say("hello")
    telegram.failure = None
    sender.say("hello")
    assert naps[-1] == 30


def test_a_network_error_does_not_quote_the_url():
    with pytest.raises(TransportError, match="cannot reach") as error:
        bot.Bot(f"http://127.0.0.1:{free_port()}", TOKEN, "1").say("hello")
    assert TOKEN not in str(error.value)
    assert error.value.__suppress_context__
