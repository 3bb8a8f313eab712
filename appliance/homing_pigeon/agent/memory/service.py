"""Recall facts before a turn, and learn new ones after it."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import UsageLimitExceeded
from pydantic_ai.models import Model
from pydantic_ai.usage import UsageLimits

from homing_pigeon.agent.failures import explain_failure
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.memory import drawing
from homing_pigeon.agent.memory.commands import checked_fact, describe_fact, open_store
from homing_pigeon.agent.memory.embedding import EmbeddingModel
from homing_pigeon.agent.memory.store import RememberedFact
from homing_pigeon.agent.redaction import agent_redactor
from homing_pigeon.agent.turns import OwnerMessage, Turn
from homing_pigeon.errors import UsageError
from homing_pigeon.text import one_line
from homing_pigeon.threads import start_thread

LOAD_WAIT_SEC = 15  # from the start of loading, so a slow download delays one reply only
RETRY_LOAD_SEC = 600
_REPEAT_NOTICE_SEC = 24 * 3600
_SHORTEST_MESSAGE = 7  # "thanks" and "ok" are not worth a request

# A turn's record holds this in place of the facts, so that a forgotten one is gone.
FACTS_LEFT_OUT = "\n\n[Facts that the owner had stated earlier were listed here. They are left out of this record.]"
_RECALLED = "The owner said these earlier. Use those that bear on the message; of two that disagree, the later holds."
MEMORY_RULES = (
    "Lasting facts that the owner tells you are noted automatically after your answer. You cannot change or remove"
    " one. The owner can, by sending /memory, /remember TEXT, /correct NUMBER TEXT or /forget NUMBER."
)


class AgentMemory:
    """No failure here stops a turn. Each kind is put into words once a day, for `take_notice`."""

    def __init__(self, home: AgentHome, model: Model, capabilities: Sequence[AbstractCapability[Any]] = ()) -> None:
        self._home, self._settings = home, home.settings.memory
        self._store, self._redactor = open_store(home), agent_redactor(home)
        self._drawer = Agent(model, name="memory", instructions=drawing.INSTRUCTIONS, capabilities=capabilities)
        self._loading: Future[EmbeddingModel] | None = None
        self._loading_since = 0.0
        self._told_at: dict[str, float] = {}
        self._notices: list[str] = []

    async def recall(self, message: OwnerMessage) -> str:
        """A paragraph to append to the turn's instructions, with the facts nearest to the message, or ""."""
        try:
            facts = await self._nearest(message.preamble + message.text)
        except Exception as error:  # noqa: BLE001 - the turn goes on
            self._tell(f"I answered without my memory. {explain_failure(error, self._home)}")
            return ""
        return "\n".join(["\n", _RECALLED, *map(describe_fact, facts)]) if facts else ""

    async def learn(self, turn: Turn) -> None:
        """Note the facts in the owner's message. Nothing else of the turn is read."""
        words = self._redactor.text(drawing.own_words(turn.owner_text))
        if turn.failed or len(words) < _SHORTEST_MESSAGE:
            return
        try:
            known = {fact.number: fact for fact in await self._nearest(words)}
            result = await self._drawer.run(
                drawing.request_for(words, list(known.values())),
                conversation_id=turn.conversation,
                usage_limits=UsageLimits(request_limit=1),
            )
            for drawn in drawing.facts_in(result.output, words):
                try:
                    fact = checked_fact(drawn.fact, self._redactor)
                except UsageError:  # a secret, or no sentence
                    continue
                self._store.add(fact, replaces=known.get(drawn.replaces or 0))
        except (drawing.NoListOfFacts, UsageLimitExceeded):
            self._tell("I noted nothing from an earlier message, as the model gave no list of facts. Use /remember.")
        except Exception as error:  # noqa: BLE001 - the owner is told of every failure
            notice = f"I noted nothing from an earlier message. {explain_failure(error, self._home)}"
            self._tell(notice, kind=type(error).__name__)

    def take_notice(self) -> str:
        """What the owner has not been told yet, or ""."""
        notices, self._notices = self._notices, []
        return "\n".join(notices)

    async def _nearest(self, text: str) -> list[RememberedFact]:
        """Without the embedding model, the newest facts stand in. It is not loaded until there is a fact."""
        limit = self._settings.facts_per_turn
        newest = self._store.newest(limit)
        if newest and (model := await self._embedding_model()):
            return await asyncio.to_thread(self._store.nearest, text[: drawing.MAX_MESSAGE_CHARS], model, limit)
        return newest

    async def _embedding_model(self) -> EmbeddingModel | None:
        age, name = time.monotonic() - self._loading_since, self._settings.embedding_model
        if not self._loading or (self._loading.done() and self._loading.exception() and age > RETRY_LOAD_SEC):
            self._loading, self._loading_since, age = self._start_loading(name), time.monotonic(), 0
        try:
            return await asyncio.to_thread(self._loading.result, max(0, LOAD_WAIT_SEC - age))
        except Exception as error:  # noqa: BLE001 - the hub's client and ONNX Runtime have no common error
            problem = "is still loading"
            if failed := self._loading.done():
                reason = one_line(self._redactor.text(" ".join(str(error).split())), 200)
                problem = f"cannot be loaded ({reason}). Check memory.embedding_model in agent.json"
            notice = f"The embedding model {name} {problem}. Meanwhile I recall only the newest facts."
            self._tell(notice, kind="not loaded" if failed else "loading")
            return None

    def _start_loading(self, name: str) -> Future[EmbeddingModel]:
        """In a daemon thread, so that a stalled download does not keep the process from ending."""
        loading: Future[EmbeddingModel] = Future()

        def load() -> None:
            try:
                loading.set_result(EmbeddingModel(name, self._home.path))
            except Exception as error:  # noqa: BLE001 - it is handed to the turn
                loading.set_exception(error)

        start_thread("embedding model", load)
        return loading

    def _tell(self, notice: str, kind: str = "") -> None:
        now, kind = time.monotonic(), kind or notice
        self._told_at = {told: at for told, at in self._told_at.items() if now - at < _REPEAT_NOTICE_SEC}
        if kind not in self._told_at:
            self._told_at[kind] = now
            self._notices.append(notice)
