"""Put the console's parts together, and serve them on loopback until a signal comes."""

import html
import logging
import signal
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from homing_pigeon.console.access import AccessGuard, Credentials
from homing_pigeon.console.box import BoxReader
from homing_pigeon.console.pages import approvals, assistants, changes, jobs, now, oracle
from homing_pigeon.console.routing import ConsoleState, not_found
from homing_pigeon.threads import start_thread
from homing_pigeon.web_server import listen, server_config

_BROWSER_START_SEC = 60


def serve(config: Path | None, port: int, *, open_browser: bool) -> None:
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # its warnings are about strangers' requests
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends as it does on Ctrl-C
    box, credentials = BoxReader(config), Credentials()
    with listen("127.0.0.1", port, "--port") as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/sign-in?token={credentials.sign_in_token}"
        print(f"The console is ready. This address signs you in, so keep it to yourself:\n\n{address}\n")
        print("Ctrl-C stops it.", flush=True)
        opened = opened_in_browser(address, box.state_folder, credentials.used) if open_browser else nullcontext()
        with opened, suppress(KeyboardInterrupt):
            uvicorn.Server(server_config(build_app(box, credentials))).run([listener])


def build_app(box: BoxReader, credentials: Credentials) -> ASGIApp:
    routes = [route for section in (now, jobs, approvals, changes, assistants, oracle) for route in section.ROUTES]
    pages = Starlette(routes=routes, exception_handlers={404: not_found})
    pages.state.console = ConsoleState(box, credentials.form_token)
    static_files = Starlette(routes=[Mount("/static", StaticFiles(packages=[("homing_pigeon.console", "static")]))])
    return AccessGuard(pages, static_files, credentials)


@contextmanager
def opened_in_browser(address: str, private_folder: Path, signed_in: threading.Event) -> Iterator[None]:
    """Open the address by way of a file that jobs cannot see. On the browser's command line, any user could read it."""
    with tempfile.NamedTemporaryFile("w", dir=private_folder, prefix="console-", suffix=".html", delete=False) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(address)}">')
    page = Path(file.name)

    def remove_once_used() -> None:
        signed_in.wait(_BROWSER_START_SEC)
        page.unlink(missing_ok=True)

    start_thread("browser", lambda: webbrowser.open(page.as_uri()))
    start_thread("sign-in file", remove_once_used)
    try:
        yield
    finally:
        page.unlink(missing_ok=True)
