"""One pass over the finished turns: score each that has no review, and try repairs for confident failures."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.usage import UsageLimits

from homing_pigeon.agent.budget import DailyLimitReached
from homing_pigeon.agent.failures import explain_failure
from homing_pigeon.agent.history import finished_turns
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.models import open_model
from homing_pigeon.agent.quality.repair import RepairAttempt
from homing_pigeon.agent.quality.rubric import FAILING_BELOW, RUBRIC, RUBRIC_VERSION, TurnScores, checked
from homing_pigeon.agent.quality.status import candidate_folder, quality_budgets, summary
from homing_pigeon.agent.quality.store import QualityStore
from homing_pigeon.agent.transcript import as_data, passages_of
from homing_pigeon.agent.turns import Turn
from homing_pigeon.system.locks import lock

_EARLIER_TURNS = 3
_MOST_STARTS = 3
_MOST_ERRORS = 3  # in a row; the provider is then probably down, and the other turns can wait


class QualityPass:
    """`say` gets a line for each thing that happens, which may hold a model's words."""

    def __init__(self, home: AgentHome, store: QualityStore, say: Callable[[str], None]) -> None:
        self._home, self._store, self._say = home, store, say
        self._requests, self._repairs = quality_budgets(home)
        self._model = open_model(home, home.settings.judge, self._requests)
        self.errors = 0

    def run(self) -> None:
        with self._exclusive():
            try:
                self._score_all()
                self._repair_all()
            except DailyLimitReached as spent:
                self._say(f"The rest waits. {spent}")

    def _score_all(self) -> None:
        settled, in_a_row = self._store.settled_turns(), 0
        for turn, earlier in self._turns():
            if turn.id not in settled:
                self._score(turn, earlier)
                (review,) = self._store.reviews(turn=turn.id)
                self._say(f"{turn.id}  {review['state']}  {summary(review)}")
                self.errors += (failed := review["state"] == "error")
                if (in_a_row := in_a_row + 1 if failed else 0) == _MOST_ERRORS:
                    return self._say(f"The judge failed {_MOST_ERRORS} times in a row, so the rest waits.")
        return None

    def _score(self, turn: Turn, earlier: Sequence[Turn]) -> None:
        state, note, scores = "unscored", None, {}
        if self._store.start_review(turn.id, turn.conversation) > _MOST_STARTS:
            state, note = "error", f"Its review was interrupted {_MOST_STARTS} times."
        elif turn.failed or not turn.reply.strip():
            note = "The turn ended with no reply from the model."
        else:
            try:
                passages = passages_of(self._home, [turn], earlier)
                judge = Agent(self._model, name="quality", instructions=RUBRIC, output_type=TurnScores)
                given = judge.run_sync(as_data(passages), usage_limits=UsageLimits(request_limit=2)).output
                scores = {name: score.model_dump() for name, score in checked(given, passages).items()}
                state = "scored" if any(each["score"] is not None for each in scores.values()) else "unscored"
            except (DailyLimitReached, KeyboardInterrupt):
                self._store.postpone_review(turn.id)
                raise
            except Exception as error:  # noqa: BLE001 - it is recorded, with no score
                state, note = "error", explain_failure(error, self._home)
        model = self._model.model_name
        self._store.finish_review(turn.id, state, rubric=RUBRIC_VERSION, model=model, scores=scores, note=note)

    def _repair_all(self) -> None:
        if (folder := self._home.settings.quality.repair.folder) is None:
            return
        waiting = (review for review in self._store.reviews() if review["repair"] in (None, "waiting"))
        due = {review["turn"]: findings for review in waiting if (findings := self._confident_failures(review))}
        for turn, earlier in self._turns() if due else ():
            if turn.id not in due:
                continue
            for budget in (self._requests, self._repairs):
                if budget.spent() >= budget.limit:
                    budget.charge()  # raises before any job is sent
            self._store.set_candidate(turn.id, "waiting")
            passages = passages_of(self._home, [turn], earlier)
            attempt = RepairAttempt(
                self._home, self._store, self._model, self._repairs, turn.id, passages, due[turn.id]
            )
            try:
                state, note = attempt.run(folder)
            except DailyLimitReached:
                raise
            except Exception as error:  # noqa: BLE001 - it is recorded, for `retry`
                state, note = "error", explain_failure(error, self._home)
            self._store.set_candidate(turn.id, state, note)
            shown = f"Review it in {candidate_folder(self._home, turn.id)}" if state == "ready" else note
            self._say(f"{turn.id}  repair {state}  {shown}")
            if state == "error":
                self.errors += 1
                return  # the next would meet the same box and settings

    def _confident_failures(self, review: dict[str, Any]) -> dict[str, Any]:
        least = self._home.settings.quality.repair.min_confidence
        scored = {name: each for name, each in review["scores"].items() if each["score"] is not None}
        return {name: it for name, it in scored.items() if it["score"] < FAILING_BELOW and it["confidence"] >= least}

    def _turns(self) -> Iterator[tuple[Turn, list[Turn]]]:
        """Each finished turn, with the last few before it in its conversation."""
        recent = defaultdict[str, deque[Turn]](lambda: deque(maxlen=_EARLIER_TURNS))
        for turn in finished_turns(self._home):
            yield turn, list(recent[turn.conversation])
            recent[turn.conversation].append(turn)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Wait until no other copy is in a pass. The kernel frees the lock if its holder dies."""
        with (self._home.path / "quality.lock").open("a") as file:
            lock(file.fileno())
            yield
