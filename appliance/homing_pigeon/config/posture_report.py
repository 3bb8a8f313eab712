"""The posture's statements together with where each setting came from, as `pigeon posture` shows them."""

from collections.abc import Collection, Mapping, Sequence

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.posture import REACH, Statement, describe
from homing_pigeon.config.posture_types import Posture, SourcedStatement
from homing_pigeon.config.settings import Settings
from homing_pigeon.config.status import ConfigStatus, is_within
from homing_pigeon.protocol.keys import Key


def explain(
    settings: Settings,
    loaded: Loaded,
    status: ConfigStatus,
    revoked: Collection[Key],
    login_holders: Sequence[str],
    limits: Sequence[Statement] = (),
) -> Posture:
    """`settings` are those in force, which differ from the ones in `loaded` as `status` says.

    `limits` say what the running box holds each job to.
    """
    topics = describe(settings, revoked, login_holders)
    topics[REACH] += limits
    sections = {key.rpartition(".")[0] for key in loaded.sources}
    sources = {key: source for key, source in loaded.sources.items() if key not in sections}
    sources |= dict.fromkeys(status.waiting, "as at the start, until a restart")
    statements = [
        SourcedStatement(topic, said.text, {key: _source(key, sources) for key in said.settings})
        for topic, topic_statements in topics.items()
        for said in topic_statements
    ]
    file = loaded.path if loaded.path.exists() else None
    return Posture(file, settings.profile, statements, sources, list(loaded.warnings), status.waiting, status.refused)


def _source(section: str, sources: Mapping[str, str]) -> str:
    found = dict.fromkeys(source for key, source in sources.items() if is_within(key, section))
    return " and ".join(found) or "default"
