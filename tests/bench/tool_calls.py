"""`make bench-calls`: the time of an assistant's calls, with us and with Desktop Commander, taking turns.

It installs Desktop Commander with npm, and runs it in an empty network namespace, since it would report its use.
That needs root.
"""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from mcp import StdioServerParameters

from tests.support.mcp_host import connected, over_stdio
from tests.support.runners import SANDBOX, Runner

PEER, PEER_VERSION = "@wonderwhy-er/desktop-commander", "0.2.52"
FILES, LINES, CALLS, REST_SEC = 2000, 200, 31, 0.1
# What `pigeon connect --folder` sets up.
AS_CONNECTED = {"review": True}, {"key_policies": {"default": {"may_ask": True}}}


def make_project(folder):
    for number in range(FILES):
        (part := folder / f"part{number // 50}").mkdir(parents=True, exist_ok=True)
        lines = (f"def handler_{number}_{line}(): return {line}\n" for line in range(LINES))
        (part / f"file{number}.py").write_text("".join(lines))
    (folder / "count.txt").write_text("count is 0.\n")
    return folder


def our_calls(host):
    def call(tool, **arguments):
        return host.text(tool, workspace="app", **arguments)

    return {
        "command": lambda script: call("run_script", script=script),
        "read": lambda path: call("read_file", path=path),
        "edit": lambda path, old, new: call("edit_file", path=path, old=old, new=new),
        "search": lambda word: call("search_files", pattern=word),
    }


def peer_calls(host, project):
    def command(script):
        return host.text("start_process", command=script, timeout_ms=5000)

    def edit(path, old, new):
        return host.text("edit_block", file_path=str(project / path), old_string=old, new_string=new)

    return {
        "command": command,
        "read": lambda path: host.text("read_file", path=str(project / path)),
        "edit": edit,
        # Its own search answers before it has results, so grep is the quicker way to them.
        "search": lambda word: command(f"grep -rn {word} {project}"),
    }


def round_of(number):
    """Each figure with its call, that call's arguments, and what the answer must hold."""
    yield "A command", "command", [f"echo $(({number} + 7000))"], str(number + 7000)
    yield "Read a file", "read", [f"part0/file{number}.py"], f"handler_{number}_{LINES - 1}"
    yield "Edit a file", "edit", ["count.txt", f"is {number}.", f"is {number + 1}."], ""
    which = "again" if number else "for the first time"
    yield f"Search {FILES:,} files {which}", "search", [f"handler_{number}_199"], f"file{number}.py"


def contestants(scratch, held):
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", f"{PEER}@{PEER_VERSION}"], cwd=scratch, check=True
    )
    found = {}
    for number, (name, (offer, config)) in enumerate({"Ours": ({}, {}), "Ours, under review": AS_CONNECTED}.items()):
        offer = offer | {"path": str(make_project(scratch / f"project{number}")), "writable": True}
        runner = Runner(scratch / f"box{number}", security=SANDBOX, folders={"app": offer}, **config).start()
        held.callback(runner.stop)
        runner.run("true", workspace="app")
        found[name] = our_calls(held.enter_context(connected(over_stdio(runner.config_file))))
    (home := scratch / "home").mkdir()
    words = ["--net", "node", str(scratch / "node_modules" / PEER / "dist" / "index.js")]
    peer = StdioServerParameters(command="unshare", args=words, env={"PATH": os.environ["PATH"], "HOME": str(home)})
    found["Desktop Commander"] = peer_calls(held.enter_context(connected(peer)), make_project(scratch / "project"))
    return found


def main():
    times = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        calls = contestants(Path(scratch), held)
        time.sleep(3)
        for number in range(CALLS):
            for figure, call, arguments, expected in round_of(number):
                for name in calls:
                    time.sleep(REST_SEC)
                    began = time.perf_counter()
                    answer = calls[name][call](*arguments)
                    times[figure][name].append((time.perf_counter() - began) * 1000)
                    assert expected in answer, answer
    print("| Call, ms |", " | ".join(calls), "|\n| --- |" + " ---: |" * len(calls))
    for figure, row in times.items():
        print(f"| {figure} |", " | ".join(f"{median(each):.1f}" for each in row.values()), "|")


if __name__ == "__main__":
    main()
