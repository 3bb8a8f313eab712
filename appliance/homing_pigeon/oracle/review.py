"""Looking a job over before it runs: the judge, a repair, and a prediction that is scored when the job ends."""

import builtins
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings, Prediction
from homing_pigeon.events import JobJudged, OpinionScored
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.run import Run
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.learning import experience, records
from homing_pigeon.oracle.learning.case import JobFeatures
from homing_pigeon.oracle.learning.model_advice import ModelAdvice
from homing_pigeon.oracle.opinion import Opinion, form_opinion
from homing_pigeon.oracle.repair import repair
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import Latitude, lesser
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.jobs import JobRecord

DAY = 86_400
PolicyCheck = Callable[[Sequence[Program]], None]

_NAMED = re.compile(r"`[^`]*`|/\S*\w")  # the commands and paths in an objection


@dataclass(frozen=True)
class ReasonedPrediction:
    """A prediction, with what it rests on."""

    case: JobFeatures
    opinion: Opinion
    applied: tuple[records.Lesson, ...]
    prediction: Prediction


@dataclass(frozen=True)
class Review:
    programs: tuple[Program, ...]
    findings: Findings
    blocked: bool = False
    call: ReasonedPrediction | None = None  # made even for a job that asks for no opinion


class Reviewer:
    def __init__(self, context: AppContext, model: LocalModel) -> None:
        self._context = context
        self._model_advice = ModelAdvice(context, model)
        self._running: dict[int, ReasonedPrediction] = {}

    def review(
        self,
        record: JobRecord,
        job: Job,
        programs: Sequence[Program],
        environment: JobEnvironment,
        check_policy: PolicyCheck,
    ) -> Review:
        settings = self._context.settings
        mode = lesser(job.oracle_opinion or "repair", settings.oracle_opinion_mode)
        received, changes = tuple(programs), ""
        final = received
        if mode == "repair" and (settings.judge, settings.oracle_opinion_repair) != ("enforce", "refuse"):
            final, changes = _repaired(received, environment, check_policy)
        case = JobFeatures(record, job, final, environment)

        findings = Findings() if settings.judge == "off" else _judged(case, received)
        blocked = settings.judge == "enforce" and bool(findings.objections)
        if findings.objections is not None:
            self._context.events.publish(JobJudged(record.job_id, findings.objections, blocked))
        if blocked or settings.oracle_opinion_mode == "off":
            return Review(final, findings, blocked)

        call = self._call(case, mode, changes, final != received, settings)
        return Review(final, findings if mode == "off" else replace(findings, prediction=call.prediction), call=call)

    def freeze(self, record: JobRecord, review: Review) -> None:
        """Call it in the transaction that starts the job, so that no prediction is made after the fact."""
        if review.call is None or not self._context.settings.oracle_learning:
            return
        records.freeze(self._context.db, record.seq, review.call.prediction)
        self._running[record.seq] = review.call
        if coming := review.call.prediction.coming_note:
            coming.add_done_callback(lambda done: self._keep_note(record.seq, done))

    def score(self, record: JobRecord, run: Run) -> None:
        """A job that someone else ended proves nothing about its prediction, and is left unscored."""
        call, ending = self._running.pop(record.seq, None), run.ending
        if call is None or ending.halt not in (None, "timed_out"):
            return
        db, settings, verdict = self._context.db, self._context.settings, call.prediction.verdict
        failed = ending.exit_code != 0
        correct = None if verdict == "no_opinion" else (verdict == "likely_failure") == failed
        with db.transaction(synced=False):
            records.score(db, record.seq, correct)
            experience.absorb(db, call.case, call.opinion, call.applied, ending, settings)
        self._context.events.publish(OpinionScored(verdict, correct, call.prediction.repaired))
        if failed and not correct and settings.oracle_learning_model and call.case.is_all_written:
            self._model_advice.propose(call.case, ending.exit_code)

    def sweep(self, now: float) -> None:
        records.sweep(self._context.db, now - self._context.settings.output_retention_days * DAY)

    def _call(
        self, case: JobFeatures, mode: Latitude, changes: str, repaired: bool, settings: Settings
    ) -> ReasonedPrediction:
        opinion = form_opinion(case.programs, case.environment)
        memory = experience.Recollection(opinion.verdict)
        if settings.oracle_learning:
            memory = experience.recall(self._context.db, case, opinion, settings)
        reading = opinion.note if memory.verdict == opinion.verdict else ""
        asked = {"always": True, "requested": case.job.oracle_opinion is not None, "never": False}
        wants_note = settings.oracle_opinion_model and mode != "off"
        prediction = Prediction(
            mode,
            memory.verdict,
            _sentences(changes, reading, memory.facts),
            repaired,
            wanted=mode in ("advise", "repair") and asked[settings.oracle_opinion_predict],
            model_note=memory.hearsay or None,
            plain_note=_sentences(changes, _plain(reading, _quotes(opinion, case), case), memory.facts),
            coming_note=self._model_advice.note(case, memory.verdict) if wants_note else None,
        )
        return ReasonedPrediction(case, opinion, memory.applied, prediction)

    def _keep_note(self, seq: int, done: Future[str | None]) -> None:
        if note := done.result():
            records.add_model_note(self._context.db, seq, note)


def _repaired(
    programs: tuple[Program, ...], environment: JobEnvironment, check_policy: PolicyCheck
) -> tuple[tuple[Program, ...], str]:
    """The programs to run, and what to tell the sender about them."""
    repairs = [repair(program, environment) for program in programs]
    if not any(repairs):
        return programs, ""
    mended = tuple(fix.program if fix else program for fix, program in zip(repairs, programs, strict=True))
    try:
        check_policy(mended)
    except Rejection as refusal:
        return programs, f"No repair was made, because {refusal}."
    return mended, " ".join(dict.fromkeys(fix.note for fix in repairs if fix))


def _judged(case: JobFeatures, received: tuple[Program, ...]) -> Findings:
    """A repaired job is judged both as it came and as it will run."""
    both = dict.fromkeys((*received, *case.programs))
    objections = tuple(dict.fromkeys(each for program in both for each in judge(program, case.environment)))
    return Findings(objections, plain_objections=tuple(_plain(each, _NAMED.findall(each), case) for each in objections))


def _quotes(opinion: Opinion, case: JobFeatures) -> list[str]:
    """A parser's wording is ours, though Python's can hold a name from the text that it read."""
    ours = opinion.cause == "bashism" or (opinion.cause == "syntax_error" and case.is_all_written)
    return [] if ours or (opinion.cause == "exception" and hasattr(builtins, opinion.subject)) else [opinion.subject]


def _plain(sentence: str, quotes: Sequence[str], case: JobFeatures) -> str:
    """For the narrow views. A quote that the sender did not write came from a file, a download or a recipe."""
    for quote in sorted(quotes, key=len, reverse=True):
        if not all(word in case.written for word in re.findall(r"\w+", quote)):
            sentence = sentence.replace(quote, "[withheld]")
    return sentence


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
