"""`pigeon agent eval`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.agent_home import HomeOption, open_home, require_extra
from homing_pigeon.cli.options import JsonOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.text import one_line

_EXIT_ERROR = 3


def evaluate(
    files: Annotated[list[Path] | None, typer.Argument(help="YAML files of cases. Default: the shipped ones.")] = None,
    case: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this case. Repeatable.")] = None,
    repeat: Annotated[int, typer.Option(min=1, max=100, help="Run each case this many times.")] = 1,
    list_only: Annotated[bool, typer.Option("--list", help="Check and list the cases, and run none.")] = False,
    unsandboxed: Annotated[bool, typer.Option("--unsandboxed", help="Run even on a box with no sandbox.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Run test cases through the agent, on the box. Exits with 1 if one fails, or 3 if one cannot be run or judged."""
    require_extra()
    from homing_pigeon.agent.evals.cases import load_cases

    cases = load_cases(files or (), case or ())
    if list_only:
        print_rows([each.model_dump() for each in cases], ("name", "say"), as_json=as_json, empty="")
        return
    opened = open_home(home)
    import asyncio

    from homing_pigeon.agent.evals.running import CaseResult, run_cases

    results: list[CaseResult] = []

    def report(result: CaseResult) -> None:
        results.append(result)
        if not as_json:
            score = "" if result.score is None else f"  (judge: {result.score:.2f})"
            details = [*result.reasons, f"reply: {result.reply}"] if result.reasons and result.reply else result.reasons
            print(f"{result.outcome:5}  {one_line(result.name)}{score}")
            print("".join(f"       {one_line(line, 500)}\n" for line in details), end="", flush=True)

    asyncio.run(run_cases(opened, cases, report, repeat=repeat, unsandboxed=unsandboxed))
    count = Counter(result.outcome for result in results)
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        print(f"{count['pass']} passed, {count['fail']} failed, {count['error']} could not be run or judged.")
    raise typer.Exit(_EXIT_ERROR if count["error"] else int(count["fail"] > 0))
