"""Store the owner's questions and answer them. A question is stored before its channel is acknowledged."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from homing_pigeon.context import AppContext
from homing_pigeon.control.operations.box import pause
from homing_pigeon.control.registry import Control
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import notifications
from homing_pigeon.owner.answers import Exchange, Oracle, command_in
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery
from homing_pigeon.owner.results import Answer
from homing_pigeon.periodic import PeriodicTask

log = logging.getLogger(__name__)

MOST_QUESTION_CHARS = 8000
MOST_PENDING = 20
_REMEMBERED_TURNS = 6
_STOPPED = "Stopped. Running jobs are ended and new ones rejected. Only `pigeon resume` on the box undoes this."
_TOO_LONG = f"That is over {MOST_QUESTION_CHARS} characters. Please ask in fewer."
_TOO_MANY = f"{MOST_PENDING} questions are already waiting. Please ask this again once they are answered."


@dataclass(frozen=True)
class Question:
    channel: str
    conversation: str
    ident: str  # the same if the message comes again
    text: str
    preamble: str = ""  # what else the model is told of the message
    route: Mapping[str, Any] = field(default_factory=dict)


class Conversations(PeriodicTask):
    def __init__(self, context: AppContext, model: LocalModel, deliveries: Mapping[str, NotificationDelivery]) -> None:
        super().__init__("answers", self.answer_next)
        self._context = context
        self._db = context.db
        self._oracle = Oracle(context, model)
        self._deliveries = deliveries

    def hear(self, question: Question) -> None:
        """Store a question for answering. /stop is carried out here, so that it never waits behind a slow model."""
        if self._db.value("SELECT 1 FROM turns WHERE channel = ? AND ident = ?", (question.channel, question.ident)):
            return
        at_once = _TOO_LONG if len(question.text) > MOST_QUESTION_CHARS else None
        if command_in(question.text)[0] == "stop":
            pause(Control(self._context, question.channel))
            at_once = _STOPPED
        elif self._db.value("SELECT count(*) FROM turns WHERE answer IS NULL") >= MOST_PENDING:
            at_once = _TOO_MANY
        with self._db.transaction():
            number = self._record(question)
            if at_once:
                self._queue_answer(number, Answer(at_once))
        self._deliveries[question.channel].wake()
        self.wake()

    def answer_next(self, now: float) -> float | None:
        if lost := self._db.execute("DELETE FROM turns WHERE answer IS NULL AND asked_at <= ?", (now - DAY_SEC,)):
            log.warning("dropped %d of the owner's questions that had waited for over a day", lost)
        turn = self._db.row(
            "SELECT * FROM turns WHERE answer IS NULL AND channel IN (SELECT value FROM json_each(?)) ORDER BY id",
            (json.dumps(list(self._deliveries)),),
        )
        if turn is None:
            return None
        history = self._history(turn["channel"], turn["conversation"])
        answer = self._oracle.answer(turn["question"], history, turn["preamble"])
        with self._db.transaction():
            self._queue_answer(turn["id"], answer)
        self._deliveries[turn["channel"]].wake()
        return now

    def ask(self, question: Question) -> Answer:
        """Answer a question in the caller's thread, for an owner who waits at the terminal or the console."""
        if len(question.text) > MOST_QUESTION_CHARS:
            return Answer(_TOO_LONG)
        answer = self._oracle.answer(question.text, self._history(question.channel, question.conversation))
        with self._db.transaction():
            self._store_answer(self._record(question), answer)
        return answer

    def _record(self, question: Question) -> int:
        names = (question.channel, question.conversation, question.ident, json.dumps(question.route), time.time())
        texts = (question.preamble, question.text)
        sql = (
            "INSERT INTO turns (channel, conversation, ident, route, asked_at, preamble, question)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id"
        )
        kept = (text[:MOST_QUESTION_CHARS].encode(errors="replace").decode() for text in texts)
        return int(self._db.value(sql, (*names, *kept)))

    def _store_answer(self, number: int, answer: Answer) -> None:
        sql = "UPDATE turns SET answer = ?, cited = ?, had_output = ? WHERE id = ?"
        self._db.execute(sql, (answer.text, json.dumps(answer.cited), answer.has_output, number))

    def _queue_answer(self, number: int, answer: Answer) -> None:
        self._store_answer(number, answer)
        for turn in self._db.rows("SELECT channel, route, asked_at FROM turns WHERE id = ?", (number,)):
            notification = Notification("answer", answer.text, json.loads(turn["route"]))
            notifications.queue(self._db, turn["channel"], notification, time.time(), turn["asked_at"] + DAY_SEC)

    def _history(self, channel: str, conversation: str) -> list[Exchange]:
        """The latest turns. Those that quoted job output are left out once `chat.include_output` is off."""
        rows = self._db.rows(
            "SELECT question, answer, cited, had_output FROM turns WHERE channel = ? AND conversation = ?"
            " AND answer IS NOT NULL AND had_output <= ? ORDER BY id DESC LIMIT ?",
            (channel, conversation, self._context.settings.chat.include_output, _REMEMBERED_TURNS),
        )
        return [
            Exchange(question, Answer(text, tuple(json.loads(cited)), bool(had_output)))
            for question, text, cited, had_output in reversed(rows)
        ]
