"""What the owner has changed on the box, as far as it bears on the job that proves a deploy."""

import json
from dataclasses import dataclass, field
from typing import Any

from homing_pigeon.config.seed import BOX_CONFIG, HISTORY_NAME
from homing_pigeon.protocol.keys import DEFAULT_KEY
from pigeon_deploy.providers.target import STATE_FOLDER, Target
from pigeon_deploy.record import Config

_FILES = (STATE_FOLDER / BOX_CONFIG, STATE_FOLDER / BOX_CONFIG.with_name(HISTORY_NAME))
_PRINT_BOTH = 'echo [ && cat "$1" && echo , && cat "$2" && echo ]'
# Nothing else is taken from the box. A host name or a `_file` setting would let it make this computer send a file.
_CREDENTIALS = ("shared_secret", "mailbox_password", "runner_id")


@dataclass(frozen=True)
class BoxEdits:
    credentials: dict[str, str] = field(default_factory=dict)
    restrict_jobs: bool = False  # the deploy's own job may be refused, or held for approval


def read(target: Target, config: Config) -> BoxEdits:
    """The edits that will still hold once the box is given `config`. A box that is down shows none."""
    found, text = target.capture(["sh", "-c", _PRINT_BOTH, "sh", *map(str, _FILES)])
    if not found:
        return BoxEdits()
    try:
        on_box, history = json.loads(text)
        seed = history["seed"]
        restricted = _job_rules(on_box) != _job_rules(seed)
        kept = [key for key in _CREDENTIALS if on_box.get(key) != seed.get(key) == config.get(key)]
    except (ValueError, LookupError, TypeError, AttributeError):  # the box's own start reports a damaged config
        return BoxEdits()
    return BoxEdits({key: on_box[key] for key in kept if isinstance(on_box.get(key), str)}, restricted)


def _job_rules(config: Config) -> tuple[Any, ...]:
    policy = config.get("key_policies", {}).get(DEFAULT_KEY)
    return policy, config.get("approval"), config.get("key_policies_default_deny")
