"""`pigeon key list`."""

from dataclasses import asdict
from pathlib import Path

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.locate import NoBox, refuse_deployed
from homing_pigeon.control.operations import keys as operations
from homing_pigeon.text import one_line


def list_keys(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List keys, the policies in force, and edits that wait or were refused. No secret is shown."""
    try:
        with open_box(config, quiet=as_json) as client:
            listed = client.call(operations.list_keys)
            _print_keys(listed.keys, as_json=as_json)
            for reason in () if as_json or listed.config.refused_section else listed.config.refused:
                print(one_line(f"The last edit of the config is not in force. {reason}"))
    except NoBox:
        _list_from_file(config, as_json=as_json)


def _list_from_file(config: Path | None, *, as_json: bool) -> None:
    from homing_pigeon.config.loading import load

    loaded = load(config)
    refuse_deployed(loaded.path)
    _print_keys(operations.keys_in(loaded.settings), as_json=as_json)
    if not as_json:
        print("No runner has used this config on this machine, so this is only what the file says.")


def _print_keys(keys: list[operations.KeyEntry], *, as_json: bool) -> None:
    columns = ("name", "key_id", "state", "policy")
    print_rows(list(map(asdict, keys)), columns, as_json=as_json, empty="No keys.", limit=None)
