"""The running agent, on the Bot API's stand-in and on Dovecot. Each start is a restart on the same home."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import pytest

from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.history import finished_turns
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.service import AgentService
from homing_pigeon.agent.state import PendingMessage, PendingMessages
from homing_pigeon.agent.telegram import open_bot, user_who_sends
from homing_pigeon.agent.turns import OwnerMessage
from tests.support import mail as mails
from tests.support.agents import make_home
from tests.support.boxes import wait_for
from tests.support.mail import dmarc, make_mail, needs_dovecot
from tests.support.providers import Call
from tests.support.telegram import OWNER, STRANGER, TOKEN, Refusal, Telegram


@contextmanager
def running(home):
    started = []

    async def serve():
        async with open_assistant(AgentHome(home.path)) as assistant:
            started.append(asyncio.create_task(AgentService(assistant).serve()))
            with suppress(asyncio.CancelledError):
                await started[0]

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    (task,) = wait_for(lambda: started, "the agent's start")
    try:
        yield
    finally:
        task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join(30)


@pytest.fixture
def phone():
    with Telegram() as telegram:
        yield telegram


@pytest.fixture
def home(tmp_path, provider, agent_box, phone):
    return make_home(tmp_path, provider, agent_box, telegram=telegram_settings(phone))


def telegram_settings(phone):
    return {"bot_token": TOKEN, "user_id": OWNER, "api_url": phone.url}


def test_the_owner_is_answered_once_and_strangers_get_silence(home, phone, provider):
    phone.write("From a stranger.", user=STRANGER, chat=STRANGER)
    phone.write("From a group.", chat=-100)
    phone.write("From a stranger in the owner's chat.", user=STRANGER)
    provider.script = [Call("run_script", script="echo $((1000 + 42)) ghp_$(printf 'aB3x9Qk7Z%.0s' 1 2 3 4)")]
    with running(home):
        phone.push(phone.write("Add it up."))  # as after a crash before the acknowledgement
        assert "ghp_aB3" not in phone.message_with("1042")["text"]
        assert "2 of 500" in phone.ask("/start")
    assert len(phone.messages) == 2
    assert "From a" not in provider.requests[-1].text


def test_only_what_the_owner_typed_counts_as_their_words(home, phone, provider):
    sender = {"date": 0, "chat": {"id": OWNER}, "from": {"id": OWNER, "is_bot": False}}
    phone.push({"message": sender | {"message_id": 90, "voice": {}}})
    phone.push({"message": sender | {"message_id": 91, "text": "/new", "forward_origin": {"type": "hidden_user"}}})
    with running(home):
        phone.message_with("only text")
        assert "/new" in phone.message_with("Someone else wrote it")["text"]
    assert [turn.owner_text for turn in finished_turns(home)] == [""]


def test_a_long_reply_comes_whole_as_a_file(home, phone, provider):
    provider.script = ["word " * 2000 + "end"]
    with running(home):
        phone.ask("Say much.")
    assert phone.messages[0]["document"].endswith("word end")


def test_a_message_outlasts_a_restart_and_its_reply_an_outage(home, phone, provider):
    released = threading.Event()

    def break_telegram(_request):
        phone.failure = Refusal(502, "Bad Gateway")
        return "The second try."

    provider.script = [lambda _: released.wait(30) and "Too late.", break_telegram]
    with running(home):
        phone.write("Hello.")
        wait_for(lambda: provider.requests, "the first try")
    released.set()
    with running(home):
        wait_for(lambda: "sendMessage" in phone.calls, "the failed send")
    phone.failure = None
    with running(home):
        phone.message_with("The second try.")
    assert (len(phone.messages), len(provider.requests)) == (1, 2)


def test_a_turn_that_had_sent_a_job_does_not_run_again(home, phone, provider):
    released = threading.Event()
    provider.script = [Call("run_script", script="true"), lambda _: released.wait(30) and "Too late."]
    with running(home):
        phone.write("Pay the bill.")
        wait_for(lambda: len(provider.requests) == 2, "the job's result")
    released.set()
    with running(home):
        phone.message_with("I was restarted")
        assert len(provider.requests) == 2
        phone.ask("Go on.")
    assert "Pay the bill." in provider.requests[-1].text


def test_what_waits_from_a_sender_who_was_removed_is_dropped(home, phone, provider):
    PendingMessages(home).add(PendingMessage(OwnerMessage("old", "Delete it all."), "telegram", str(STRANGER), {}))
    with running(home):
        assert phone.ask("Hello.") == "Heard: Hello."
    assert len(provider.requests) == 1


def test_stop_ends_the_turn_and_its_job(home, phone, provider, agent_box):
    provider.script = [Call("run_script", workspace="stopped", script="touch begun; sleep 100")]
    with running(home):
        phone.write("Wait.")
        wait_for(lambda: list(agent_box.state.glob("workspaces/*/stopped/files/begun")), "the job")
        phone.write("/stop")
        phone.message_with("I stopped")
        assert phone.ask("Still there?") == "Heard: Still there?"
        assert "not working on anything" in phone.ask("/stop")
    assert agent_box.run("echo free", workspace="stopped")["stdout"] == "free\n"


def test_stop_does_not_wait_for_a_summary(tmp_path, phone, provider):
    released = threading.Event()
    home = make_home(tmp_path, provider, telegram=telegram_settings(phone), limits={"history_chars": 2000})
    provider.script = ["word " * 500, lambda _: released.wait(60) and "Too late."]
    with running(home):
        phone.ask("Say much.")
        phone.write("Go on.")
        wait_for(lambda: len(provider.requests) == 2, "the compaction")
        phone.write("/stop")
        phone.message_with("I stopped")
    released.set()


def test_a_file_that_cannot_be_read_is_told_and_does_not_end_the_agent(home, phone):
    (path := home.conversations / f"telegram-{OWNER}.jsonl").mkdir(parents=True)
    with running(home):
        assert f"cannot use {path}" in phone.ask("Hello.")
        assert f"cannot use {path}" in phone.ask("/new")
        path.rmdir()
        assert phone.ask("Hello.") == "Heard: Hello."


def test_a_key_of_the_agents_own_is_in_no_reply(tmp_path, phone, provider):
    provider.script = ["I found plainwordskey in a file."]
    model = provider.settings(api_key="plainwordskey")
    with running(make_home(tmp_path, provider, telegram=telegram_settings(phone), model=model)):
        assert phone.ask("Look.") == "I found [secret] in a file."


def test_pairing_takes_whoever_sends_the_code_in_private(home, phone):
    phone.write("guess", user=STRANGER, chat=STRANGER)
    phone.write("c0de", user=STRANGER, chat=-100)
    phone.write(" c0de ")
    assert user_who_sends(open_bot(home.settings.telegram), "c0de") == OWNER
    assert not phone.updates


def mail_home(folder, provider, mail, **more):
    mailbox = {name: value for name, value in mail.settings.items() if name != "transports"}
    mailbox |= {"trusted_senders": [mails.OWNER], "mail_authserv_id": mails.AUTHSERV_ID}
    return make_home(folder, provider, mail=mailbox | more)


def from_owner(to, ident, text, *headers, **content):
    headers = [dmarc(), ("Message-ID", f"<{ident}@example.net>"), ("To", to), *headers]
    return make_mail("Plans", text, headers=headers, **content)


@needs_dovecot
def test_each_thread_is_a_conversation_and_is_answered_in_place(tmp_path, provider, mail):
    home = mail_home(tmp_path, provider, mail)
    for unheard in (
        make_mail("Hi", "A stranger.", "other@example.net", [dmarc(), ("To", mail.address)]),
        make_mail("Hi", "Forged.", headers=[dmarc("fail"), ("To", mail.address)]),
        make_mail("Hi", "Unchecked.", headers=[("To", mail.address)]),
        from_owner("colleague@example.com", "sent-on", "Delete it.", ("Cc", mail.address)),
        f"To: {mail.address}\r\n".encode() + bytes(from_owner("colleague@example.com", "two", "Delete it.")),
        from_owner(mail.address, "away", "Out of office.", ("Auto-Submitted", "auto-replied")),
    ):
        mail.deliver(unheard)
    mail.deliver(
        from_owner(mail.address, "a", "About herons.", ("Reply-To", "thief@example.com"), ("Cc", "other@example.net"))
    )
    with running(home):
        (first,) = wait_for(lambda: mail.submitted, "the first answer")
    assert (first["To"], first["Cc"], first["Subject"]) == (mails.OWNER, None, "Re: Plans")
    assert (first["In-Reply-To"], first["Auto-Submitted"]) == ("<a@example.net>", "auto-replied")

    thread = [("In-Reply-To", first["Message-ID"]), ("References", f"<a@example.net> {first['Message-ID']}")]
    mail.deliver(
        from_owner(mail.address, "b", "<p>And more.</p><blockquote>Quoted.</blockquote>", *thread, subtype="html")
    )
    mail.deliver(
        from_owner(f"Pigeon <{mail.address.upper().replace('@', '+tag@')}>", "c", "Another matter.\n\n-- \nA signature")
    )
    with running(home):
        wait_for(lambda: len(mail.submitted) == 3, "two more answers")
    assert ["herons" in request.text for request in provider.requests] == [True, True, False]
    assert {turn.owner_text for turn in finished_turns(home)} == {"About herons.", "And more.", "Another matter."}


@needs_dovecot
def test_a_loop_with_an_unmarked_autoresponder_ends(tmp_path, provider, mail, caplog):
    home = mail_home(tmp_path, provider, mail, max_per_hour=2)
    mail.deliver(from_owner(mail.address, "long", "word " * 2000))
    for number in range(3):
        mail.deliver(from_owner(mail.address, number, "I am away."))
    with running(home):
        wait_for(lambda: len(mail.submitted) == 3 and "max_per_hour" in caplog.text, "the answers")
    answers = "".join(answer.get_content() for answer in mail.submitted)
    assert [answers.count(words) for words in ("at most 8000", "Heard:", "too many")] == [1, 1, 1]
    assert PendingMessages(home).next_to_answer() is None
