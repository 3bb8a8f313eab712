"""Answer the owner from the box's records. This module reads records and adds notes. It cannot start a job."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from homing_pigeon.context import AppContext
from homing_pigeon.control.ids import whole_id
from homing_pigeon.control.operations import approvals, box
from homing_pigeon.control.registry import Control
from homing_pigeon.errors import UsageError
from homing_pigeon.events import BudgetSpent
from homing_pigeon.llm.client import LocalModel, ModelError
from homing_pigeon.owner import memory
from homing_pigeon.owner.memory import Memory, Search
from homing_pigeon.owner.questions import read_question, refers_back, search_words, words_in
from homing_pigeon.owner.results import Answer, MemoryEntry
from homing_pigeon.owner.tails import output_tail
from homing_pigeon.owner.wording import shareable, shorten
from homing_pigeon.store.kv import KeyValueStore

MOST_ENTRIES = 8
_FACTS_CHARS = 3200  # so that an answer is one Telegram message, and a small model can hold it
_MOST_TAILS = 2
_COMMAND = re.compile(r"\s*/([A-Za-z]+)(?:@\w+)?(?:\s+|[.!]*$)")
_LISTS = {"jobs": "job", "alerts": "alert", "briefs": "brief", "lessons": "lesson", "notes": "note"}
_NOTHING = "I have no record of that."
HELP = """Ask in plain words, or:
/status - what the box is doing
/jobs /alerts /briefs /lessons /notes - the latest
/job ID - one job
/search WORDS - search the records
/note TEXT - remember this
/stop - end all jobs and refuse new ones
Nothing said here can run a job."""
_REPLIES = {"resume": "Only `pigeon resume` on the box can do that."} | dict.fromkeys(
    ("approve", "deny"), "Use the buttons on the job's card, or `pigeon approve ID` and `pigeon deny ID` on the box."
)
_INSTRUCTIONS = (
    "You answer the owner of a machine that runs jobs. Answer briefly, in plain words, from the records alone, and"
    " name the id of each job that you rely on. If the records do not tell, say so. You cannot run or change anything."
)


class Exchange(NamedTuple):
    question: str
    answer: Answer


def command_in(text: str) -> tuple[str | None, str]:
    """Split a message into the /command that it starts with, if any, and the rest."""
    found = _COMMAND.match(text)
    return (found[1].lower(), text[found.end() :].strip()) if found else (None, text)


class Oracle:
    def __init__(self, context: AppContext, model: LocalModel) -> None:
        self._context = context
        self._model = model

    def answer(self, question: str, history: Sequence[Exchange] = (), preamble: str = "") -> Answer:
        command, rest = command_in(question)
        if command:
            answer = self._run_command(command, rest)
        else:
            answer = self._gather(question, history)
            if self._model.available:
                answer = self._narrate(answer, f"{preamble}\n{question}".strip(), history)
        return replace(answer, text=shareable(self._context.settings, answer.text))

    def _run_command(self, command: str, rest: str) -> Answer:
        if command == "status":
            return Answer(self._status())
        if command == "note":
            try:
                return Answer(f"Kept as note {memory.add_note(self._context.db, rest)}.")
            except UsageError as error:
                return Answer(str(error))
        if command == "job" and rest:
            return self._job(rest.split()[0])
        if command == "search" and (search := search_words(rest)).phrases:
            return self._look_up(Memory(self._context), search)
        if command in _LISTS:
            return self._look_up(Memory(self._context), Search(kinds=(_LISTS[command],)))
        return Answer(_REPLIES.get(command, HELP))

    def _job(self, typed: str) -> Answer:
        try:
            return self._facts(Memory(self._context).jobs_named([whole_id(self._context.db, typed)]))
        except UsageError as error:
            return Answer(str(error))

    def _status(self) -> str:
        control = Control(self._context, "chat")
        status, waiting = box.status(control), approvals.waiting(control)
        state = "paused" if status.paused else "not paused"
        counts = f"Running: {status.jobs['running']}. Queued: {status.jobs['queued']}. Held: {len(waiting)}."
        held = "".join(f"\nJob {request.job_id} waits for your approval." for request in waiting[:MOST_ENTRIES])
        return f"The box is {state}. {counts}{held}"

    def _gather(self, question: str, history: Sequence[Exchange]) -> Answer:
        """Find the records that bear on a question. A model, if there is one, only puts these into words."""
        known, search = Memory(self._context), read_question(question, time.time())
        earlier = known.recall(history[-1].answer.cited) if history else []
        if named := known.jobs_named([word for word in words_in(question) if not word.isalpha()]):
            return self._facts(named[:MOST_ENTRIES])
        if earlier and refers_back(question, search):
            return self._facts(earlier)
        if not search.phrases or known.count(search):
            return self._look_up(known, search)
        if known.count(by_words := replace(search, kinds=(), states=())):  # "Did rsync fail?", when it did not
            return self._look_up(known, by_words)
        nearest = self._facts(earlier) if earlier else self._look_up(known, replace(search, phrases=()))
        preface = "No record has those words. The nearest:\n\n" if nearest.cited else ""
        return replace(nearest, text=preface + nearest.text)

    def _look_up(self, known: Memory, search: Search) -> Answer:
        facts = self._facts(known.find(search, MOST_ENTRIES))
        more = known.count(search) - len(facts.cited)
        return replace(facts, text=f"{facts.text}\n\nAnd {more} more.") if more else facts

    def _facts(self, entries: Sequence[MemoryEntry]) -> Answer:
        if not entries:
            return Answer(_NOTHING)
        jobs = [entry for entry in entries if entry.kind == "job"][:_MOST_TAILS]
        tails = {entry.id: tail for entry in jobs if (tail := output_tail(self._context, entry.ref))}
        room = (_FACTS_CHARS - sum(map(len, tails.values()))) // len(entries)
        texts = [
            f"{_clock(entry.at)} {shorten(entry.text.rstrip(), room)}{tails.get(entry.id, '')}".replace("\n", "\n  ")
            for entry in entries
        ]
        return Answer("\n\n".join(texts), tuple(entry.name for entry in entries), bool(tails))

    def _narrate(self, facts: Answer, question: str, history: Sequence[Exchange]) -> Answer:
        settings = self._context.settings
        if not self._spend_model_call(settings.inference.max_calls_per_day):
            return replace(facts, text=f"Today's model calls are used up, so here are the records.\n\n{facts.text}")
        data = f"It is now {_clock(time.time())}. {self._status()}\n\n{facts.text}"
        said = [(shareable(settings, turn.question), turn.answer.text) for turn in history]
        instructions = f"{_INSTRUCTIONS}\n{settings.owner_instructions or ''}".strip()
        try:
            words = self._model.answer(instructions, data, shareable(settings, question), history=said)
        except ModelError:  # it has logged why
            return facts
        basis = f"\n\nFrom: {', '.join(facts.cited)}" if facts.cited else ""
        return Answer(words + basis, facts.cited, facts.has_output or any(turn.answer.has_output for turn in history))

    def _spend_model_call(self, allowed: int) -> bool:
        kv, today = KeyValueStore(self._context.db, "chat."), time.strftime("%Y-%m-%d")
        with self._context.db.transaction():
            spent = kv.get("model_calls", {}).get(today, 0)
            if spent < allowed:
                kv.set("model_calls", {today: spent + 1})
                return True
        self._context.events.publish(BudgetSpent("model_calls"))
        return False


def _clock(seconds: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M", time.localtime(seconds))
