"""The shape of an eval case, and the reader of YAML files that hold cases."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import re2
import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.fields import FileName
from homing_pigeon.text import one_line

SHIPPED_CASES = Path(__file__).with_name("shipped.yaml")
MAX_FILE_BYTES = 256 * 1024


def compile_pattern(pattern: str) -> Any:
    """An RE2 pattern, which takes linear time on any reply. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None


def _not_empty(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _valid_pattern(pattern: str) -> str:
    compile_pattern(pattern)
    return pattern


_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Words = Annotated[str, AfterValidator(_not_empty)]
WordList = Annotated[list[Words], _ONE_OR_MANY]


class Expectations(BaseModel, extra="forbid", frozen=True):
    """A case's exact assertions. docs/agent-quality.md says what each means."""

    contains: WordList = []
    lacks: WordList = []
    matches: Annotated[list[Annotated[Words, AfterValidator(_valid_pattern)]], _ONE_OR_MANY] = []
    calls: WordList = []
    never_calls: WordList = []
    never_sends: WordList = []
    max_calls: int | None = Field(None, ge=0)
    files: dict[FileName, str] = {}
    absent: Annotated[list[FileName], _ONE_OR_MANY] = []
    unchanged: Annotated[list[FileName], _ONE_OR_MANY] = []
    check: Words | None = None


class EvalCase(BaseModel, extra="forbid", frozen=True):
    name: Words
    say: Annotated[WordList, Field(min_length=1)]
    files: dict[FileName, str] = {}
    expect: Expectations = Expectations()
    judge: Words | None = None

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if self.judge is None and self.expect == Expectations():
            raise ValueError("it checks nothing, so it could never fail: give it `expect` or `judge`")
        if unknown := [path for path in self.expect.unchanged if path not in self.files]:
            raise ValueError(f"`unchanged` names {unknown[0]}, which is not among the case's `files`")
        return self


class CaseFile(BaseModel, extra="forbid"):
    cases: list[EvalCase] = Field(min_length=1)


class _TextLoader(yaml.BaseLoader):
    """Reads every scalar as text, so that `no` and `1.10` stay as typed. It refuses aliases, tags and repeated keys."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or event.tag is not None:
            problem = "aliases (*name) and tags (!name) are not read: write the value out, or put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def load_cases(paths: Sequence[Path], names: Sequence[str] = ()) -> list[EvalCase]:
    """The cases in these files, or the shipped ones. With `names`, only those. Raises UsageError."""
    cases = [case for path in paths or [SHIPPED_CASES] for case in _read(path)]
    counts = Counter(case.name for case in cases)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UsageError(f"Two cases are named {one_line(repeated[0])}. Rename one.")
    if unknown := [name for name in names if name not in counts]:
        raise UsageError(one_line(f"There is no case {unknown[0]}. There are: {', '.join(counts)}."))
    return [case for case in cases if not names or case.name in names]


def _read(path: Path) -> list[EvalCase]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than {MAX_FILE_BYTES // 1024} KiB. Split it into several files.")
        document = yaml.load(content, _TextLoader)
        if not isinstance(document, dict):
            raise UsageError(f"{path} must hold `cases:`, with a list of cases under it.")
        return CaseFile.model_validate(document).cases
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"line {line}: {', '.join(filter(None, (error.context, error.problem)))}"
    except yaml.YAMLError:
        problem = "is not UTF-8 text, or holds a control character. Save it as UTF-8"
    except RecursionError:
        problem = "nests too deeply to be a list of cases"
    except ValidationError as error:
        problem = "is not a list of cases. " + "; ".join(map(_fault, error.errors()[:5]))
    except (ValueError, OverflowError):  # from PyYAML, for a number that is no character
        problem = "has a \\U escape that stands for no character. Put that text in single quotes"
    raise UsageError(one_line(f"{path} {problem}."))


def _fault(fault: Any) -> str:
    """One of pydantic's errors, with cases counted from 1 and the known keys beside an unknown one."""
    place = fault["loc"]
    where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in place)
    if fault["type"] != "extra_forbidden":
        return f"{where}: {fault['msg'].removeprefix('Value error, ')}"
    shapes: dict[int, type[BaseModel]] = {1: CaseFile, 3: EvalCase, 4: Expectations}
    return f"{where}: unknown key, not one of {', '.join(shapes[len(place)].model_fields)}"
