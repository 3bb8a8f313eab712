"""Talk to the agent in a terminal, a line at a time."""

import asyncio
import io
import sys
from collections.abc import AsyncIterator

from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.commands import run_command
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.text import printable
from homing_pigeon.threads import start_thread


async def chat_in_terminal(home: AgentHome) -> None:
    async with open_assistant(home) as assistant:
        async for text in _typed_lines():
            message = OwnerMessage("terminal", text)
            if (reply := run_command(home, message)) is not None:
                print(reply, flush=True)
                continue
            turn = await assistant.answer(message)
            print(printable(turn.reply), flush=True)
            await assistant.finish(turn)


async def _typed_lines() -> AsyncIterator[str]:
    """The lines of standard input that are not blank. A thread waits for each, so that Ctrl-C works meanwhile."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()
    # Not sys.stdin, whose lock a waiting thread would hold at the exit.
    typed = io.TextIOWrapper(io.FileIO(0, closefd=False), "utf-8-sig", "replace")

    def read_line() -> None:
        loop.call_soon_threadsafe(lines.put_nowait, typed.readline())

    while True:
        if typed.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        start_thread("terminal", read_line, on_failure=lambda _error: loop.call_soon_threadsafe(lines.put_nowait, ""))
        if not (line := await lines.get()):
            return
        if line.strip():
            yield line.strip()
