"""Answering the queries about one job, whether they came with it or later."""

import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.asking import ask
from homing_pigeon.disclosure.reading import GREP_SECONDS, StreamReader
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.disclosure.views import RedactingFilter, ViewFilter
from homing_pigeon.execution.output import Stream
from homing_pigeon.llm.client import LocalModel, ModelError
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.replies import Answer
from homing_pigeon.store.disclosures import DisclosureRecord

AlertSearch = Callable[[Mapping[str, Any]], list[Answer]]

TAIL_LINES, MOST_TAIL_LINES = 20, 200
GREP_MATCHES, MOST_GREP_MATCHES = 10, 100
LONGEST_PATTERN = 1000
LARGEST_PROGRAM = 5000  # matching is linear in the text times this
LONGEST_QUESTION = 2000


@dataclass
class QueryAnswerer:
    disclosed: DisclosureRecord
    streams: tuple[Stream, Stream]
    view_filter: ViewFilter
    output_digest: Callable[[], str]
    model: LocalModel
    search_alerts: AlertSearch
    may_wait: bool = True

    def answers(self, queries: list[Any], allowed: int) -> list[Answer]:
        return [self._answer(query) if n < allowed else {"rejected": "budget"} for n, query in enumerate(queries)]

    def _answer(self, query: Any) -> Answer:
        ops = {"attest": self._attest, "grep": self._grep, "tail": self._tail, "ask": self._ask, "senses": self._senses}
        op = query.get("op") if isinstance(query, dict) else None
        return {"op": op} | ops[op](query) if isinstance(op, str) and op in ops else {"rejected": "unknown_op"}

    @property
    def settings(self) -> Settings:
        return self.view_filter.settings

    def _attest(self, query: Answer) -> Answer:
        predicate = query.get("predicate")
        holds, more = self._verdict(predicate)
        name = predicate[:100] if isinstance(predicate, str) else None
        return {"predicate": name, "ok": holds, "value": holds} | more

    def _verdict(self, predicate: object) -> tuple[bool, Answer]:
        match predicate:
            case "exit_zero":
                return self.disclosed.exit_code == 0, {}
            case "output_digest":
                return True, {"digest": self.output_digest()}
            case "no_secrets" if self.disclosed.withheld:
                return False, {"reason": "withheld"}
            case "no_secrets":
                partial = {"partial": True} if any(len(stream.spans) > 1 for stream in self.streams) else {}
                return self._is_clean, {"patterns_sha384": redactor_for(self.settings).patterns_sha384} | partial
            case "confined_to_workspace" if self.disclosed.confinement == "confined":
                return True, {"partial": True} if self.disclosed.partly_watched else {}
            case "confined_to_workspace":
                return False, {"reason": self.disclosed.confinement}
        return False, {"reason": "unknown"}

    @cached_property
    def _is_clean(self) -> bool:
        scanner = RedactingFilter(self.settings)
        for stream in self.streams:
            deque(StreamReader(stream, scanner).pieces(), maxlen=0)
        return not scanner.families

    def _tail(self, query: Answer) -> Answer:
        if self.disclosed.withheld or not self.view_filter.shows_text:
            return {"rejected": "policy"}
        count = _number(query.get("lines"), TAIL_LINES, MOST_TAIL_LINES)
        return {"lines": last_lines(self.streams, self.view_filter, count)}

    def _grep(self, query: Answer) -> Answer:
        if self.disclosed.withheld or not self.view_filter.shows_text:
            return {"rejected": "policy"}
        if (regex := _compile(query.get("pattern"))) is None:
            return {"rejected": "bad_pattern"}
        most = _number(query.get("max_matches"), GREP_MATCHES, MOST_GREP_MATCHES)
        deadline = time.monotonic() + GREP_SECONDS
        found = chain.from_iterable(
            StreamReader(each, self.view_filter).matching_lines(regex, deadline) for each in self.streams
        )
        matches: list[str] = []
        try:
            matches.extend(islice(found, most + 1))
            truncated = len(matches) > most
        except TimeoutError:
            truncated = True
        return {"pattern": query["pattern"], "matches": matches[:most], "truncated": truncated}

    def _ask(self, query: Answer) -> Answer:
        question = query.get("question")
        if not self.model.available:
            return {"rejected": "inference_unconfigured"}
        if self.disclosed.withheld:
            return {"rejected": "policy"}
        if not isinstance(question, str) or not question.strip() or len(question) > LONGEST_QUESTION:
            return {"rejected": "bad_question"}
        if not self.may_wait:
            return {"rejected": "inference_error"}
        longest = self.settings.inference.max_answer_chars
        max_chars = _number(query.get("max_chars"), longest, longest)
        try:
            answer = ask(self.model, self.view_filter, self.disclosed.exit_code, self.streams, question, max_chars)
        except ModelError as error:
            return {"rejected": error.reason}
        return {"answer": answer, "model": self.model.name, "sanitized": True}

    def _senses(self, query: Answer) -> Answer:
        try:
            return {"alerts": _redacted(self.search_alerts(query), redactor_for(self.settings).text)}
        except Rejection:
            return {"rejected": "bad_filter"}


def last_lines(
    streams: tuple[Stream, Stream], view_filter: ViewFilter, count: int, *, growing: bool = False
) -> list[str]:
    """The last `count` lines of stdout followed by stderr."""
    lines = [line for stream in streams for line in StreamReader(stream, view_filter, growing).last_lines(count)]
    return lines[-count:]


def _number(value: object, default: int, most: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    return int(min(value, most)) if isinstance(value, int | float) and value >= 1 else default


def _compile(pattern: object) -> Any:
    import re2

    if not isinstance(pattern, str) or len(pattern) > LONGEST_PATTERN:
        return None
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture, options.max_mem = False, True, True, 2 * 1024 * 1024
    try:
        regex = re2.compile(f"(?m){pattern}".encode(), options)
    except (re2.error, UnicodeError):
        return None
    re2.purge()  # or its cache would keep a hundred of senders' automata alive
    return regex if regex.programsize <= LARGEST_PROGRAM else None


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {redact(name): _redacted(item, redact) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value
