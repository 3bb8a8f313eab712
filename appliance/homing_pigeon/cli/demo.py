"""`pigeon demo`: send a job to a real runner through a temporary mail server, and another through a gateway.

With `--console`, give a temporary box some history and serve its console.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.console import CONSOLE_MODULES, OpenOption, PortOption
from homing_pigeon.config.file import ENV_PREFIX, write_config
from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.text import printable
from homing_pigeon.threads import start_thread

SCRIPT = "date"
TOOL_SCRIPT = "echo $((6 * 7))"
TIMEOUT_SEC = 90
SHOWN_CHARS = 72


def demo(
    console: Annotated[bool, typer.Option("--console", help="Show the console, on a box that has done work.")] = False,
    port: PortOption = 0,
    open_browser: OpenOption = True,
) -> None:
    """Mail a sealed job to a real runner, then call a tool through a gateway. Nothing leaves this machine or stays."""
    needed = CONSOLE_MODULES if console else ("aiosmtpd", "pymap", "trustme", "mcp", "jinja2")
    if not all(map(find_spec, needed)):
        raise Unavailable("`pigeon demo` needs the demo extra. In a checkout: pip install '.[demo]'")
    if sys.platform != "linux":
        raise Unavailable("The demo needs Linux. On this system, use the appliance image: see INSTALL.md.")
    if not console and (port or not open_browser):
        raise UsageError("--port and --no-open are for the console. Pass --console too.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runner is stopped with us
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]  # they would beat the demo's config, and could name a real mailbox
    with tempfile.TemporaryDirectory(prefix="pigeon-demo-") as scratch:
        fault = _show_console(Path(scratch), port, open_browser) if console else _show_hops(Path(scratch))
    _show_ending(fault)


def _write_box_config(folder: Path, settings: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Returns the whole config, and why the sandbox cannot be used, if it cannot."""
    from homing_pigeon.execution.trial import sandbox_fault

    config: dict[str, Any] = {"base_dir": str(folder / "state"), "shared_secret": new_secret()}
    config |= {"oracle_mode": "deterministic", "resources": {"enabled": False}, "shutdown_grace_sec": 0} | settings
    fault = sandbox_fault(parse_settings(config))
    config["security"] = {"modes": {"confinement": "off" if fault else "enforce"}}
    write_config(folder / "config.json", config)
    return config, fault


def _show_hops(folder: Path) -> str | None:
    from homing_pigeon.cli.demo_server import private_mail

    os.environ["SSL_CERT_FILE"] = str(folder / "ca.pem")
    with private_mail(folder / "ca.pem", _show_mail) as mailbox:
        _hop("mail", f"A private server is up on loopback, with TLS. Its one mailbox is {mailbox['mailbox_user']}.")
        own = {"transports": ["email", "file"], "additional_secrets": {"web": new_secret()}, "local_signals": False}
        config, fault = _write_box_config(folder, mailbox | own)
        with _running("runner", "run", "--config", folder / "config.json"):
            _show_result("Verified result", _send_job(folder / "config.json"))
            _show_result("The tool's result", _call_through_gateway(folder, config))
    return fault


def _show_console(folder: Path, port: int, open_browser: bool) -> str | None:
    from homing_pigeon.cli.demo_history import make_history, prepare_box
    from homing_pigeon.console.server import serve

    config, fault = _write_box_config(folder, prepare_box(folder))
    with _running("runner", "run", "--config", folder / "config.json", show_log=False):
        _hop("assistant", "Three assistants are sending some real jobs to a temporary box.")
        make_history(folder / "config.json", config)
        print()
        serve(folder / "config.json", port, open_browser=open_browser)
    return fault


def _hop(who: str, what: str) -> None:
    sys.stdout.write(printable(f"{who:>9} | {what}\n"))  # in one piece, since several threads write
    sys.stdout.flush()


def _show_mail(subject: str, body: str) -> None:
    _hop("mail", f"Carrying {subject}")
    _hop("", f"and seeing only {body[:SHOWN_CHARS]}...")


@contextmanager
def _running(who: str, *arguments: object, show_log: bool = True) -> Iterator[None]:
    """Run a `pigeon` command for as long as the block lasts, which starts once the command is ready.

    Its log is shown until then, and with `show_log` afterwards too.
    """
    command = [sys.executable, "-m", "homing_pigeon", *map(str, arguments)]
    settled, ready = threading.Event(), threading.Event()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:

        def relay_log() -> None:
            for line in process.stdout or ():
                if show_log or not ready.is_set():
                    _hop(who, line.rstrip())
                if "ready" in line:
                    ready.set()
                    settled.set()
            settled.set()

        relay = start_thread("demo", relay_log)
        try:
            if not (settled.wait(TIMEOUT_SEC) and ready.is_set()):
                raise Unavailable(f"The {who} did not start. Its own words are above.")
            yield
        finally:
            process.terminate()
            relay.join(TIMEOUT_SEC)
            process.kill()


def _send_job(config: Path) -> dict[str, Any]:
    from homing_pigeon.sender import Client

    _hop("assistant", f"Show me the clock: signing, sealing and mailing the script `{SCRIPT}`.")
    began = time.monotonic()
    with closing(Client.from_config(config)) as client:
        result = dict(client.wait(client.submit(SCRIPT), TIMEOUT_SEC).members)
    _hop("assistant", f"The result came back after {time.monotonic() - began:.2f} s, and its signature is verified.")
    return result


def _call_through_gateway(folder: Path, box_config: dict[str, Any]) -> dict[str, Any]:
    from homing_pigeon.gateway.grants import GrantStore
    from homing_pigeon.gateway.state import open_sign_ins

    config, state = folder / "web.json", folder / "gateway"
    write_config(
        config, {name: box_config[name] for name in ("base_dir", "additional_secrets")} | {"transports": ["file"]}
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with open_sign_ins(state) as db:
        token = GrantStore(db).add_bearer_token("demo", None)
    _hop("owner", "Starting a gateway that holds only the key `web`, and giving the assistant a token for it.")
    with _running("gateway", "gateway", "run", "--config", config, "--state-dir", state, "--port", port):
        return asyncio.run(_call_tool(f"http://127.0.0.1:{port}/mcp", token))


async def _call_tool(address: str, token: str) -> dict[str, Any]:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with httpx2.AsyncClient(timeout=TIMEOUT_SEC, trust_env=False) as http:
        _hop("stranger", f"Calling {address} with no token gets HTTP {(await http.post(address)).status_code}.")
        http.headers["Authorization"] = f"Bearer {token}"
        async with Client(streamable_http_client(address, http_client=http)) as client:
            tools = (await client.list_tools()).tools
            _hop("assistant", f"The gateway offers {len(tools)} MCP tools. Calling run_script with `{TOOL_SCRIPT}`.")
            return dict((await client.call_tool("run_script", {"script": TOOL_SCRIPT})).structured_content or {})


def _show_result(title: str, result: dict[str, Any]) -> None:
    output = printable(result.get("stdout", "") + result.get("stderr", ""))
    sys.stdout.write(f"\n{title}, exit code {result.get('exit_code')}:\n\n{textwrap.indent(output, '    ')}\n")
    if result.get("exit_code") != 0:
        raise Unavailable("The job should have succeeded. The runner's words above say why it did not.")


def _show_ending(fault: str | None) -> None:
    print()
    if fault:
        print(printable(f"The jobs ran unsandboxed, because the sandbox cannot be used here yet: {fault}"))
    else:
        print("The jobs ran in the sandbox: no network, a read-only system, and no sight of your files.")
    print("Next, `pigeon init` sets up your own box.")
