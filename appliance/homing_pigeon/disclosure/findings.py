"""What the Oracle found about one job, before and while it ran. Disclosure decides how much of it is told."""

from dataclasses import dataclass
from typing import Literal

from homing_pigeon.protocol.fields import Latitude


@dataclass(frozen=True)
class Objection:
    """One of the judge's reasons against a job."""

    text: str  # may quote a recipe, a download or a file in the workspace
    plain: str = "a destructive command"  # for the narrow views: it quotes only what the sender wrote


@dataclass(frozen=True)
class Prediction:
    """The Oracle's opinion of whether a job will succeed, recorded before the job starts."""

    mode: Latitude
    verdict: str
    note: str
    repaired: bool = False
    wanted: bool = False  # the result carries it even if the job succeeds
    model_note: str | None = None
    plain_note: str = ""  # for the narrow views: it quotes only what the sender wrote


@dataclass(frozen=True)
class Remediation:
    """What the watch did to a job that crossed a tripwire."""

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
    objections: tuple[Objection, ...] | None = None  # None: the judge is off
    prediction: Prediction | None = None
    watch: WatchReport = WatchReport()
    unwatched: bool = False  # a fault kept the watch from checking the job to its end

    @property
    def withholds_output(self) -> bool:
        return self.unwatched or self.watch.remediation is not None
