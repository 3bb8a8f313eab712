"""`pigeon grant list`."""

from dataclasses import asdict

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import grants


def list_grants(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the hosts that you have granted, to which key, and for how long."""
    with open_box(config, quiet=as_json) as client:
        rows = list(map(asdict, client.call(grants.list_grants)))
        print_rows(rows, ("id", "key_name", "host", "term", "reason"), as_json=as_json, empty="No host is granted.")
