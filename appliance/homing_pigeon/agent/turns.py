"""What the owner said, and the record of the turn that answered it."""

import uuid
from dataclasses import dataclass, field
from typing import Literal

from pydantic import AwareDatetime, BaseModel
from pydantic_ai.messages import ModelMessage, ToolCallPart, ToolReturnPart, UserPromptPart


@dataclass(frozen=True)
class OwnerMessage:
    conversation: str  # letters, digits and hyphens, since it names a file
    text: str  # the owner's own words, and nothing else
    preamble: str = ""  # what the model is told beside them, such as a mail's subject
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # becomes the turn's id


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: str  # JSON, as the model wrote it
    result: str
    failed: bool


class TurnUsage(BaseModel):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Turn(BaseModel):
    """One line of a conversation's file: a message of the owner's, all that the model did about it, and the reply."""

    type: Literal["turn"] = "turn"
    id: str
    conversation: str
    at: AwareDatetime  # when it ended
    owner_text: str
    reply: str
    failed: bool = False  # then the reply is the agent's account of the failure, and not the model's words
    model: str = ""
    usage: TurnUsage = TurnUsage()
    instructions: str = ""  # what the model was told, with SOUL.md and without remembered facts
    messages: list[ModelMessage] = []  # every tool call in them has its result

    @property
    def prompt(self) -> str:
        """The message as the model got it: the owner's words, after a subject or what they forwarded."""
        parts = (part for message in self.messages for part in message.parts)
        return next((str(part.content) for part in parts if isinstance(part, UserPromptPart)), self.owner_text)

    @property
    def tool_uses(self) -> list[ToolUse]:
        calls: dict[str, ToolCallPart] = {}
        uses = []
        for part in (part for message in self.messages for part in message.parts):
            if isinstance(part, ToolCallPart):
                calls[part.tool_call_id] = part
            elif isinstance(part, ToolReturnPart) and (call := calls.get(part.tool_call_id)):
                result = part.content if isinstance(part.content, str) else part.model_response_str()
                uses.append(ToolUse(call.tool_name, call.args_as_json_str(), result, part.outcome != "success"))
        return uses
