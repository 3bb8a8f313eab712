"""The `quality` section of agent.json."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from homing_pigeon.config.sections import Count, OptionalPath, Positive, Section, defaults_of
from homing_pigeon.protocol.fields import FileName, Seconds
from homing_pigeon.workspaces.globs import glob_matcher


def _valid_glob(glob: str) -> str:
    glob_matcher(glob)
    return glob


Glob = Annotated[str, Field(pattern=r"\S"), AfterValidator(_valid_glob)]


class RepairSettings(Section):
    folder: OptionalPath = Field(None, description="The code that may be repaired. Unset: no repairs.")
    editable: list[Glob] = Field([], description="Globs of the files in it that a patch may change.")
    protected: list[Glob] = Field([], description="Globs of further tests and their helpers, which it may not.")
    exclude: list[Glob] = Field([".*", "__pycache__", "node_modules"], description="Globs to leave out of the copy.")
    test_command: str = Field("", description="The script that runs the existing tests.")
    regression_file: FileName = Field("tests/test_regression_{id}.py", description="Where the new test goes.")
    regression_command: str = Field("python3 -m pytest {file}", description="The script that runs the new test alone.")
    config: OptionalPath = Field(None, description="A sender's config, for a key with no hosts. Unset: the agent's.")
    timeout_sec: Seconds = Field(300, description="For each run of tests.")
    min_confidence: float = Field(0.8, ge=0, le=1, description="How sure the judge must be of a failure.")
    per_day: Count = Field(2, description="Repairs that may be tried in a day.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.folder and not (self.editable and self.test_command.strip()):
            raise ValueError("with folder, give editable and test_command too")
        if "{id}" not in self.regression_file or "{file}" not in self.regression_command:
            raise ValueError("regression_file must hold {id}, and regression_command must hold {file}")
        return self


class QualitySettings(Section):
    requests_per_day: Count = Field(100, description="Requests to the judge in a day, for scores and repairs.")
    max_turn_chars: Positive = Field(60_000, ge=2000, description="A longer turn is shortened for the judge.")
    interval_sec: Seconds = Field(60, description="How often `quality serve` looks for new turns.")
    repair: RepairSettings = defaults_of(RepairSettings)
