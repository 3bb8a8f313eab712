"""What the Oracle found about one job, before and while it ran. Disclosure decides how much of it is told."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from homing_pigeon.protocol.fields import Latitude


@dataclass(frozen=True)
class Prediction:
    """Frozen before the job starts. Its note is made from the job's own text and the box's facts."""

    mode: Latitude
    verdict: str
    note: str
    repaired: bool = False
    wanted: bool = False  # it rides the result even if the job succeeds
    model_note: str | None = None
    plain_note: str = ""  # for the narrow views: it quotes nothing that the sender did not write
    coming_note: Future[str | None] | None = None  # the model is asked while the job runs


@dataclass(frozen=True)
class Remediation:
    mode: str
    authority: Literal["tripwire", "oracle"]
    tripwire: str  # one of our own words
    detail: str  # may hold names that the job chose
    act: Literal["killed", "quarantined"]
    av_verdict: Literal["confirmed", "clean", "unavailable"]


@dataclass(frozen=True)
class WatchReport:
    remediation: Remediation | None = None  # when set, the job's output is in quarantine and withheld
    confined: bool | None = None  # None: neither workspace_root nor protected_paths is set
    partial: bool = False  # the snapshot stopped at its limit
    protected_paths_changed: tuple[str, ...] = ()  # entries of the owner's list
    inconclusive: bool = False  # something changed while several jobs ran, and none can be blamed


@dataclass(frozen=True)
class Findings:
    objections: tuple[str, ...] | None = None  # None: the judge is off
    prediction: Prediction | None = None
    watch: WatchReport = WatchReport()
    plain_objections: tuple[str, ...] | None = None  # for the narrow views, where `objections` quote more
