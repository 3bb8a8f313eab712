"""`pigeon prompt`."""

import shlex
import sys
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.cli.sending import KeyOption
from homing_pigeon.config.loading import load_settings
from homing_pigeon.config.logins import readable_warning
from homing_pigeon.sender.client import signer_for
from homing_pigeon.sender.prompt import assistant_prompt


def prompt(
    config: ConfigOption = None,
    key_id: KeyOption = "",
    with_secret: Annotated[bool, typer.Option("--with-secret", help="Put the key's secret in the text.")] = False,
) -> None:
    """Print a text to paste into a chat assistant that can run Python and send mail."""
    settings = load_settings(config)
    signer = signer_for(settings, key_id)
    print(assistant_prompt(settings, signer, with_secret=with_secret))
    if settings.is_readable(signer.key):
        print(f"\npigeon: note: {readable_warning(signer.key.name)}", file=sys.stderr)
    if with_secret:
        print(
            "\npigeon: warning: this text holds a secret. Whoever can read that chat, its provider included, can run"
            f" jobs on this box until you run `pigeon key revoke {shlex.quote(signer.key.name)}`.",
            file=sys.stderr,
        )
