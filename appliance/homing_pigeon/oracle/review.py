"""Review a job before it runs: judge it, repair its interpreter, and make a prediction to score when it ends."""

import builtins
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings, Objection, Prediction
from homing_pigeon.events import JobJudged, OpinionScored
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.run import Ending
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.learning import experience
from homing_pigeon.oracle.learning.features import JobFeatures
from homing_pigeon.oracle.learning.model_advice import ModelAdvice
from homing_pigeon.oracle.opinion import Opinion, form_opinion
from homing_pigeon.oracle.repair import repair
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import Latitude, lesser
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store import learning
from homing_pigeon.store.jobs import JobRecord

if TYPE_CHECKING:
    from concurrent.futures import Future

    from homing_pigeon.oracle.judge.ownership import Folders

log = logging.getLogger(__name__)

DAY = 86_400
_NOTE_GRACE_SEC = 1
_MODEL_LABEL = "Local model, unverified:"
_EXIT_MEANINGS = {
    126: "That code means that a command could not be executed.",
    127: "That code means that a command was not found.",
}
PolicyCheck = Callable[[Sequence[Program]], None]

_NAMED = re.compile(r"`[^`]*`|/\S*\w")  # the commands and paths in an objection


@dataclass(frozen=True)
class ReasonedPrediction:
    """A prediction, with what it rests on."""

    features: JobFeatures
    opinion: Opinion
    applied: tuple[learning.Lesson, ...]
    prediction: Prediction
    pending_note: "Future[str | None] | None"  # the local model is asked while the job runs
    repair_note: str


@dataclass(frozen=True)
class Review:
    features: JobFeatures  # of the job as it will run, after any repair
    findings: Findings
    blocked: bool = False
    folders: "Folders | None" = None
    reasoned: ReasonedPrediction | None = None  # made even for a job that asks for no opinion

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(self.features.programs)

    @property
    def awaits_model(self) -> bool:
        return self.reasoned is not None and self.reasoned.pending_note is not None

    def final_findings(self, ending: Ending, *, wait: bool) -> Findings:
        """The findings of a job that has ended, with the local model's note if it has come."""
        prediction, reasoned = self.findings.prediction, self.reasoned
        if prediction is None or reasoned is None:
            return self.findings
        with suppress(TimeoutError):
            if reasoned.pending_note and (note := reasoned.pending_note.result(_NOTE_GRACE_SEC if wait else 0)):
                prediction = replace(prediction, model_note=_sentences(prediction.model_note or "", _MODEL_LABEL, note))
        if ending.exit_code == 0 or prediction.verdict != "likely_success":
            return replace(self.findings, prediction=prediction)
        # A wrong prediction of success explains nothing, so only a sender who asked for the prediction is told it.
        verdict = prediction.verdict if prediction.wanted else "no_opinion"
        corrected = _sentences(reasoned.repair_note, _unforeseen(ending))
        return replace(
            self.findings, prediction=replace(prediction, verdict=verdict, note=corrected, plain_note=corrected)
        )

    def findings_without_workspace(self) -> Findings:
        """What the judge finds if it can read only what came with the job."""
        features = replace(self.features, environment=replace(self.features.environment, mounts=()))
        return _judged(features, self.programs, self.folders)


class Reviewer:
    """Reviews jobs and scores its predictions.

    The judge is a guard, so a fault in it stops the job. All else here is advice, and a fault in that changes nothing.
    """

    def __init__(self, context: AppContext, model: LocalModel) -> None:
        self._context = context
        self._model_advice = ModelAdvice(context, model)
        if context.settings.judge != "off":  # it is large, and the first job should not wait for it
            import_module("homing_pigeon.oracle.judge")

    def review(
        self,
        record: JobRecord,
        job: Job,
        programs: Sequence[Program],
        environment: JobEnvironment,
        check_policy: PolicyCheck,
        settings: Settings,
    ) -> Review:
        received = tuple(programs)
        features, changes = JobFeatures(record, job, received, environment), ""
        if not received:
            return Review(features, Findings())
        mode = lesser(job.oracle_opinion or "repair", settings.oracle_opinion_mode)
        if mode == "repair" and (settings.judge, settings.oracle_opinion_repair) != ("enforce", "refuse"):
            with _as_advice(record):
                final, changes = _repaired(received, environment, check_policy)
                features = replace(features, programs=final)

        workspace = record.workspace or job.workspace  # a recipe may name its own
        folders, findings = None, Findings()
        if settings.judge != "off":
            from homing_pigeon.oracle.judge.ownership import folders_of

            folders = folders_of(environment, settings, workspace, job.cwd)
            findings = _judged(features, received, folders)
        blocked = settings.judge == "enforce" and bool(findings.objections)
        if findings.objections is not None:
            texts = tuple(objection.text for objection in findings.objections)
            self._context.events.publish(JobJudged(record.job_id, texts, blocked))
        if blocked or settings.oracle_opinion_mode == "off":
            return Review(features, findings, blocked, folders)

        repaired = features.programs != received
        with _as_advice(record):
            reasoned = self._predict(features, mode, changes, repaired, settings)
            prediction = None if mode == "off" else reasoned.prediction
            return Review(features, replace(findings, prediction=prediction), reasoned=reasoned)
        # The prediction failed, but a repair is always reported.
        notice = Prediction(mode, "no_opinion", changes, repaired, plain_note=changes) if repaired else None
        return Review(features, replace(findings, prediction=notice))

    def record_prediction(self, review: Review) -> None:
        """Store a prediction. Call it in the transaction that starts the job, so that none is made after the fact."""
        record, reasoned = review.features.record, review.reasoned
        if reasoned is None or not self._context.config.last_read.oracle_learning:
            return
        with _as_advice(record):
            made = reasoned.prediction
            learning.freeze(self._context.db, record.seq, made.mode, made.verdict, made.note, made.repaired)
            if reasoned.pending_note:
                reasoned.pending_note.add_done_callback(lambda done: self._keep_note(record.seq, done))

    def score(self, review: Review, ending: Ending) -> None:
        """Score a prediction and update the lessons.

        A job that someone else ended proves nothing about its prediction, and is left unscored.
        """
        db, features, reasoned = self._context.db, review.features, review.reasoned
        if reasoned is None or ending.halt not in (None, "timed_out"):
            return
        if not (settings := self._context.settings).oracle_learning:
            return
        verdict, failed = reasoned.prediction.verdict, ending.exit_code != 0
        correct = None if verdict == "no_opinion" else (verdict == "likely_failure") == failed
        with _as_advice(features.record):
            learning.score(db, features.record.seq, correct)
            if failed or reasoned.applied:
                with db.transaction(synced=False):
                    experience.update_lessons(db, features, reasoned.opinion, reasoned.applied, ending, settings)
            self._context.events.publish(OpinionScored(verdict, correct, reasoned.prediction.repaired))
            if failed and not correct and settings.oracle_learning_model and features.is_all_written:
                self._model_advice.propose(features, ending.exit_code)

    def sweep(self, now: float) -> None:
        learning.sweep(self._context.db, now - self._context.settings.output_retention_days * DAY)

    def _predict(
        self, features: JobFeatures, mode: Latitude, changes: str, repaired: bool, settings: Settings
    ) -> ReasonedPrediction:
        opinion = form_opinion(features.programs, features.environment)
        lessons = experience.LessonEffect(opinion.verdict)
        if settings.oracle_learning:
            lessons = experience.recall(self._context.db, features, opinion, settings)
        reading = opinion.note if lessons.verdict == opinion.verdict else ""
        asked = {"always": True, "requested": features.job.oracle_opinion is not None, "never": False}
        wants_note = settings.oracle_opinion_model and mode != "off"
        prediction = Prediction(
            mode,
            lessons.verdict,
            _sentences(changes, reading, lessons.facts),
            repaired,
            wanted=mode in ("advise", "repair") and asked[settings.oracle_opinion_predict],
            model_note=lessons.model_claims or None,
            plain_note=_sentences(
                changes, _withhold_quotes(reading, _quotes(opinion, features), features), lessons.facts
            ),
        )
        pending_note = self._model_advice.note(features, lessons.verdict) if wants_note else None
        return ReasonedPrediction(features, opinion, lessons.applied, prediction, pending_note, changes)

    def _keep_note(self, seq: int, done: "Future[str | None]") -> None:
        if note := done.result():
            learning.add_model_note(self._context.db, seq, note)


@contextmanager
def _as_advice(record: JobRecord) -> Iterator[None]:
    """Log and swallow any exception in the block, since advice must never stop a job."""
    try:
        yield
    except Exception:
        log.exception("job %s: the Oracle's advice failed, and the job goes on without it", record.job_id)


def _repaired(
    programs: tuple[Program, ...], environment: JobEnvironment, check_policy: PolicyCheck
) -> tuple[tuple[Program, ...], str]:
    """The programs to run, and what to tell the sender about them."""
    repairs = [repair(program, environment) for program in programs]
    if not any(repairs):
        return programs, ""
    repaired = tuple(fix.program if fix else program for fix, program in zip(repairs, programs, strict=True))
    try:
        check_policy(repaired)
    except Rejection as refusal:
        return programs, f"No repair was made, because {refusal}."
    return repaired, " ".join(dict.fromkeys(fix.note for fix in repairs if fix))


def _judged(features: JobFeatures, received: tuple[Program, ...], folders: "Folders | None") -> Findings:
    """Judge a job's programs. A repaired job is judged both as it came and as it will run."""
    from homing_pigeon.oracle.judge import judge

    both = dict.fromkeys((*received, *features.programs))
    objections = tuple(
        dict.fromkeys(each for program in both for each in judge(program, features.environment, folders))
    )
    return Findings(
        tuple(Objection(text, _withhold_quotes(text, _NAMED.findall(text), features)) for text in objections)
    )


def _unforeseen(ending: Ending) -> str:
    """Say why a job failed that was expected to succeed, from how it ended. Its output is not read."""
    if ending.halt == "timed_out":
        return "The job failed because it ran out of time, which its text did not show. Raise `timeout_sec`."
    if ending.halt:
        return f"The job failed because it was stopped: {ending.detail or ending.halt}."
    if ending.signal:
        return f"The job failed because signal {ending.signal} ended it, which its text did not show."
    meaning = _EXIT_MEANINGS.get(ending.exit_code, "Its error output may say why.")
    return f"The job failed with exit code {ending.exit_code}, which its text did not show. {meaning}"


def _quotes(opinion: Opinion, features: JobFeatures) -> list[str]:
    """What an opinion's note may quote from outside.

    A parser's wording is ours, though Python's can hold a name from the text that it read.
    """
    ours = opinion.cause == "bashism" or (opinion.cause == "syntax_error" and features.is_all_written)
    return [] if ours or (opinion.cause == "exception" and hasattr(builtins, opinion.subject)) else [opinion.subject]


def _withhold_quotes(sentence: str, quotes: Sequence[str], features: JobFeatures) -> str:
    """Word a sentence for the narrow views, without the quotes that the sender did not write.

    Those came from a file, a download or a recipe.
    """
    for quote in sorted(quotes, key=len, reverse=True):
        if not all(word in features.written for word in re.findall(r"\w+", quote)):
            sentence = sentence.replace(quote, "[withheld]")
    return sentence


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
