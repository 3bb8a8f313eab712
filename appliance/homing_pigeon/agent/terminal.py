"""Talk to the agent in a terminal, a line at a time."""

import asyncio
import io
import sys
from collections.abc import AsyncIterator

from homing_pigeon.agent.assistant import Assistant, open_assistant
from homing_pigeon.agent.commands import run_command
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.text import printable
from homing_pigeon.threads import start_thread

MAX_LINE_CHARS = 32_000
_TOO_LONG = f"I did not act on that line: I read at most {MAX_LINE_CHARS} characters. Put the text in a workspace."


async def chat_in_terminal(home: AgentHome) -> None:
    async with open_assistant(home) as assistant:
        async for line in _typed_lines():
            message = OwnerMessage("terminal", line.strip())
            if len(line) > MAX_LINE_CHARS:
                _show(_TOO_LONG)
            elif (reply := run_command(home, message)) is not None:
                _show(reply)
            elif message.text:
                await _take_turn(assistant, message)


async def _take_turn(assistant: Assistant, message: OwnerMessage) -> None:
    answering = asyncio.create_task(assistant.answer(message))
    try:
        turn = await asyncio.shield(answering)
    except asyncio.CancelledError:  # Ctrl-C; the turn is recorded, so that the next chat knows which jobs ran
        assistant.stop()
        _show((await answering).reply)
        raise
    _show(turn.reply)
    await assistant.finish(turn)


def _show(reply: str) -> None:
    print(printable(reply.replace("\r\n", "\n")), flush=True)


async def _typed_lines() -> AsyncIterator[str]:
    """The lines of standard input, cut just past the limit. A thread waits for each, so Ctrl-C works meanwhile."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()
    if sys.stdin is None:  # it was closed, and another file may have its descriptor by now
        return
    # Not sys.stdin, whose lock a waiting thread would hold at the exit.
    typed = io.TextIOWrapper(io.FileIO(0, closefd=False), "utf-8-sig", "replace")

    def read_line() -> None:
        line = rest = typed.readline(MAX_LINE_CHARS + 1)
        while len(rest) > MAX_LINE_CHARS and not rest.endswith("\n"):
            rest = typed.readline(MAX_LINE_CHARS + 1)
        loop.call_soon_threadsafe(lines.put_nowait, line)

    while True:
        if typed.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        start_thread("terminal", read_line, on_failure=lambda _error: loop.call_soon_threadsafe(lines.put_nowait, ""))
        if not (line := await lines.get()):
            return
        yield line.removesuffix("\n")
