"""`ask`: the local model reads a job's output in the sender's place.

A model repeats what it is asked to repeat, so its words are output too, and the view bounds them.
"""

import re

from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import RedactingFilter, ViewFilter
from homing_pigeon.execution.output import Stream
from homing_pigeon.llm.client import LocalModel, ModelError

READ_BYTES = 3000  # fits a context of 4,096 tokens even when each byte is one, as digits are
MOST_PLAIN_WORDS = 8
PLAIN_WORDS = (
    "yes no unknown not ok it the a all some one two many is was were are did with without and but because"
    " job build test tests step command file network disk memory permission dependency syntax output"
    " passed failed succeeded finished ran found missing denied full timeout error errors warning warnings"
    " success failure successfully fine"
)
_TASK = "Answer a question about a finished job from its exit code and output. Be brief, and say so if you cannot tell."
_TERSELY = f"Answer in at most {MOST_PLAIN_WORDS} words, all from this list: {PLAIN_WORDS}."
_PLAIN = frozenset(PLAIN_WORDS.split())


def ask(
    model: LocalModel,
    view_filter: ViewFilter,
    exit_code: int,
    streams: tuple[Stream, Stream],
    question: str,
    limit: int,
) -> str:
    settings = view_filter.settings
    shares = [READ_BYTES - min(other.size, READ_BYTES // 2) for other in reversed(streams)]
    stdout, stderr = (StreamReader(streams[n], RedactingFilter(settings)).excerpt(shares[n])[0] for n in (0, 1))
    data = f"exit code: {exit_code}\nstdout:\n{stdout}\nstderr:\n{stderr}"
    task = f"{_TASK}\n{settings.owner_instructions or ''}".strip()
    if view_filter.ceiling in ("summary", "attested"):
        return _in_plain_words(model.answer(f"{task}\n{_TERSELY}", data, question, max_chars=200))[:limit]
    answer = model.answer(task, data, question, max_chars=limit)
    return (view_filter.text(answer) or _unquoted(answer, stdout + stderr, question))[:limit]


def _in_plain_words(answer: str) -> str:
    """Reduce an answer to words from the fixed list, for a key from which the owner hides output.

    No filter on prose holds against "spell it backwards", so we write the sentence.
    """
    words = re.findall(r"\w+", answer.lower())
    if not _PLAIN.issuperset(words) or len(words) > MOST_PLAIN_WORDS:
        words = [word for word in words[:1] if word in ("yes", "no", "unknown")]
    if not words:
        raise ModelError("sanitization", "it said more than the owner's ceiling allows")
    return " ".join(words).capitalize() + "."


def _unquoted(answer: str, output: str, question: str) -> str:
    """Withhold the words that an answer took from the output, which the sender could have seen but chose not to."""
    output, question = output.lower(), question.lower()

    def is_quoted(word: str) -> bool:
        return word in output and word not in question and word not in _PLAIN

    return re.sub(r"\w{4,}", lambda word: "[withheld]" if is_quoted(word[0].lower()) else word[0], answer)
