"""`pigeon gateway`."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.options import JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.gateway.grants import GrantStore
from homing_pigeon.gateway.pairing import LIFETIME_SEC, TRIES, new_pairing_code
from homing_pigeon.gateway.state import STATE_ENV, chosen_state_dir, open_sign_ins

app = typer.Typer(help="Serve one key's MCP tools over HTTP, to assistants on the web or a phone.")

StateOption = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="DIR", help=f"The gateway's state. Default: ${STATE_ENV}, or the platform's."),
]


@app.command()
def run(
    config: Annotated[
        Path | None, typer.Option(metavar="PATH", help="An assistant's config, from `pigeon key add --sender-config`.")
    ] = None,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="Its public address. Default: loopback.")] = "",
    port: Annotated[int, typer.Option(min=1, max=65_535, help="The port to listen on.")] = 8787,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    queue: Annotated[bool, typer.Option("--queue", help="Serve a queue that the box dials, and send by it.")] = False,
    transport: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the config's first.")] = None,
    allow_redirect: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Let sign-ins return here, or under URL/*. Repeatable.")
    ] = None,
    state_dir: StateOption = None,
) -> None:
    """Serve the tools at URL/mcp until stopped. It speaks plain HTTP, to a tunnel or proxy that ends TLS."""
    if not all(map(find_spec, ("mcp", "jinja2"))):
        raise Unavailable("`pigeon gateway run` needs the gateway extra. In a checkout: pip install '.[gateway]'")
    from homing_pigeon.config.secrets import secret_values
    from homing_pigeon.gateway.addresses import RedirectPolicy, public_origin
    from homing_pigeon.gateway.config import GatewayOptions, load_sender_settings
    from homing_pigeon.runner.logs import start_logging

    if queue and transport not in (None, "queues"):
        raise UsageError("With --queue the gateway sends by its own queue. Leave out --transport.")
    options = GatewayOptions(
        origin=public_origin(url, bind, port),
        bind=bind,
        port=port,
        state_dir=chosen_state_dir(state_dir),
        redirects=RedirectPolicy(allow_redirect or ()),
        transport=transport,
        serve_queue=queue,
    )
    settings, warnings = load_sender_settings(config, serve_queue=queue)
    start_logging(secret_values(settings))
    for warning in warnings:
        logging.getLogger(__name__).warning("%s", warning)
    from homing_pigeon.gateway.server import serve

    serve(settings, options)


@app.command()
def pair(state_dir: StateOption = None) -> None:
    """Print a one-time code to type on the consent page."""
    code = new_pairing_code(state_dir)
    print(f"Type this on the consent page. It works once, for {LIFETIME_SEC // 60} minutes and {TRIES} tries:\n{code}")


@app.command()
def token(
    name: str,
    days: Annotated[int | None, typer.Option(min=1, max=36_500, help="How long it lasts. Default: for good.")] = None,
    state_dir: StateOption = None,
) -> None:
    """Print a bearer token, once, for a host that takes one in place of a sign-in."""
    with open_sign_ins(state_dir) as db:
        made = GrantStore(db).add_bearer_token(name, days and days * 86_400)
    print(f"Whoever has this token can use the gateway's key, until `pigeon gateway revoke {name}`:\n{made}")


@app.command()
def clients(state_dir: StateOption = None, as_json: JsonOption = False) -> None:
    """List who is let in. No token is shown."""
    with open_sign_ins(state_dir) as db:
        rows = [
            {
                "name": grant.name,
                "kind": "sign-in" if grant.client_id else "token",
                "client_id": grant.client_id,
                "returns_to": grant.request.get("redirect_uri"),
                "created_at": grant.created_at,
                "used_at": grant.used_at,
                "expires_at": grant.expires_at,
            }
            for grant in GrantStore(db).all()
        ]
    columns = ("name", "kind", "returns_to", "created_at", "used_at", "expires_at")
    print_rows(rows, columns, as_json=as_json, empty="Nobody is let in. Start with `pigeon gateway pair`.")


@app.command()
def revoke(name: str, state_dir: StateOption = None) -> None:
    """End a sign-in or a token, from its next request on. Jobs that it started go on."""
    with open_sign_ins(state_dir) as db:
        if not GrantStore(db).revoke(name):
            raise UsageError(f"Nobody is let in as {name}. See `pigeon gateway clients`.")
    print(f"Revoked {name}.")
