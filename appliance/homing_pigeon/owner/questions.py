"""Turn a question in plain English into a search by period, kind of record and words."""

import math
import re
from datetime import datetime, timedelta

from homing_pigeon.owner.memory import Search

_MOST_WORDS = 32
_WORD = re.compile(r"\w(?:[\w.-]*\w)?")
_PERIOD = re.compile(
    r"\b(?:last night|overnight|tonight|yesterday|today|this (?:morning|afternoon|evening|week)"
    r"|(?:last|past) (?P<count>\d{1,4} )?(?P<unit>minute|hour|day|week)s?)\b"
)
_KINDS = {"job": "job jobs run ran runs", "alert": "alert alerts", "brief": "brief briefs"}
_KINDS |= {"lesson": "lesson lessons learn learned learnt", "note": "note notes"}
_STATES = {
    ("failed", "timed_out", "interrupted", "remediated", "rejected"): "fail fails failed failing failure failures"
    " wrong broke broken break crash crashed",
    ("rejected",): "rejected refused blocked denied",
    ("held",): "held waiting approval",
    ("started",): "running",
    ("ok",): "succeeded successful",
}
_FILLER = frozenset(
    "a about all am an and any anything are at be been box but by can could did didn do does doesn for from get go had"  # noqa: SIM905
    " happen happened has have hello hi how i in is it its last latest many me my no not now of on or please recent"
    " recently s show since so t tell thanks that the their them then there these they this those to up us was we"
    " went were what when where which who why will with would you your".split()
)


def words_in(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_WORD.findall(text)))


def search_words(text: str) -> Search:
    return Search(words_in(text)[:_MOST_WORDS])


def refers_back(question: str, search: Search) -> bool:
    """Whether a question is about the last answer, as "Why?" and "Why did it fail?" are."""
    pointing = {"it", "that", "they", "those", "them"} & set(words_in(question.lower()))
    return search == Search() or bool(pointing and not search.phrases and not search.since)


def read_question(question: str, now: float) -> Search:
    text = " ".join(question.lower().split())
    period = _PERIOD.search(text)
    since, until = _bounds(period, datetime.fromtimestamp(now)) if period else (0, math.inf)  # noqa: DTZ006 - local
    words = words_in(_PERIOD.sub("", text))
    kinds = tuple(kind for kind, cues in _KINDS.items() if set(cues.split()) & set(words))
    states = tuple(state for group, cues in _STATES.items() if set(cues.split()) & set(words) for state in group)
    spent = _FILLER | set(" ".join([*_KINDS.values(), *_STATES.values()]).split())
    phrases = tuple(word for word in words if word not in spent)[:_MOST_WORDS]
    return Search(phrases, kinds, states if kinds in ((), ("job",)) else (), since, until)


def _bounds(period: re.Match[str], now: datetime) -> tuple[float, float]:
    if unit := period["unit"]:
        return now.timestamp() - timedelta(**{f"{unit}s": int(period["count"] or 1)}).total_seconds(), math.inf
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    hours = {"last night": (-6, 9), "overnight": (-6, 9), "yesterday": (-24, 0), "tonight": (-6, 24)}
    first, last = (hours | {"this week": (-24 * now.weekday(), 24)}).get(period[0], (0, 24))
    until = math.inf if f"since {period[0]}" in period.string else (midnight + timedelta(hours=last)).timestamp()
    return (midnight + timedelta(hours=first)).timestamp(), until
