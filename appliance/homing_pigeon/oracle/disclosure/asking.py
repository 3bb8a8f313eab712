"""`ask`: the local model reads a job's output in the sender's place.

A model repeats what it is asked to repeat, so its words are output too, and the view bounds them.
"""

import re

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.output import Stream
from homing_pigeon.oracle.disclosure.accounts import Account
from homing_pigeon.oracle.disclosure.lens import Lens, Scanner
from homing_pigeon.oracle.disclosure.reading import Reader
from homing_pigeon.oracle.model import LocalModel, ModelError

READ_BYTES = 3000  # of each stream, so that both fit a context of 4,096 tokens
_TASK = "Answer a question about a finished job from its exit code and output. Be brief, and say so if you cannot tell."
_VERDICTS = ("yes", "no", "unknown")
_WORD = re.compile(r"\w{4,}")
_PLAIN_WORDS = re.compile(
    r"(test|pass|fail|error|warn|build|succe|complet|finish|miss|exit|code|file|line|command|output)"
    r"(s|d|e|es|ed|ing|ings|ure|ures|ss|ssful|ssfully|eded)?|found|with|from|that|this|were|have|done"
)


def ask(
    model: LocalModel, settings: Settings, account: Account, streams: tuple[Stream, Stream], question: str, limit: int
) -> str:
    stdout, stderr = (Reader(stream, Scanner(settings)).excerpt(READ_BYTES)[0] for stream in streams)
    data = f"exit code: {account.exit_code}\nstdout:\n{stdout}\nstderr:\n{stderr}"
    task = f"{_TASK}\n{settings.owner_instructions or ''}".strip()
    if not Lens("full", settings).shows_text:
        return _verdict(model.answer(task, data, f"{question}\nReply with one word: yes, no or unknown.", max_chars=40))
    answer = model.answer(task, data, question, max_chars=limit)
    return Lens(account.view, settings).text(answer)[:limit] or _unquoted(answer, stdout + stderr, question)[:limit]


def _verdict(answer: str) -> str:
    """The owner hides output. No filter on prose holds against "spell it backwards", so one of three words goes."""
    first = next(iter(re.findall(r"\w+", answer.lower())), "")
    if first not in _VERDICTS:
        raise ModelError("sanitization", "under this ceiling it may answer only yes, no or unknown")
    return first


def _unquoted(answer: str, output: str, question: str) -> str:
    """The sender chose not to see output that it was entitled to, so the answer's words from there are left out."""
    output, question = output.lower(), question.lower()

    def is_quoted(word: str) -> bool:
        return word in output and word not in question and not _PLAIN_WORDS.fullmatch(word)

    return _WORD.sub(lambda word: "[withheld]" if is_quoted(word[0].lower()) else word[0], answer)
