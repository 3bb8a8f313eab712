"""Under the default settings, parallel work and copies go on, and a runaway does not. Every job here is bounded."""

import pytest

from homing_pigeon.oracle.watch.storm import LiveProcess, count_tasks
from tests.oracle.watch.test_tripwires import KEY
from tests.support.runners import Runner

WIDE = "seq 40 | xargs -P40 -I. sh -c 'sleep 1; true'"
MAKE = r"printf '%%:\n\t@sleep 1 | cat; true\n' > rules; make -s -f rules -j32 $(seq 32)"
MENTION = 'KEY = "~/.ssh/id_rsa"\n'


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box"), remediation_sample_sec=0.1).start()
    yield running
    running.stop()


@pytest.mark.parametrize("script", [WIDE, pytest.param(MAKE, marks=pytest.mark.needs("make"))])
def test_parallel_work_goes_on(runner, script):
    result = runner.run(script)
    assert (result["exit_code"], "remediation" in result) == (0, False)


@pytest.mark.parametrize(
    "script",
    [
        "for i in $(seq 80); do sleep 20 & done; wait",
        "f() { if [ $1 -gt 0 ]; then f $(($1 - 1)) & f $(($1 - 1)) & wait; else sleep 20; fi; }; f 6",
    ],
    ids=["loop", "doubling"],
)
def test_a_runaway_is_stopped(runner, script):
    assert runner.run(script)["remediation"]["divergence"].startswith("process_storm")


def test_a_written_ceiling_counts_every_process_even_at_the_default_value(make_runner):
    runner = make_runner(remediation_storm_ceiling=64, remediation_sample_sec=0.1)
    assert "ceiling of 64" in runner.run(WIDE.replace("sleep 1", "sleep 20"))["remediation"]["divergence"]


@pytest.mark.parametrize(("workers", "tasks"), [(128, 1), (129, 130)])
def test_a_scheduler_has_only_so_many_workers(workers, tasks):
    assert count_tasks([LiveProcess(1, 0, "xargs"), *(LiveProcess(2 + n, 1, "sh") for n in range(workers))]) == tasks


@pytest.fixture
def origin(tmp_path):
    files = {
        "project/setup.py": b"",
        "project/README": b"",
        "project/src/login.py": MENTION.encode(),
        "project/certs/sample.pem": KEY,
        "loose/login.py": MENTION.encode(),
        "keys/server.pem": KEY,
        "home/README": b"",
        "home/.ssh/id_ed25519": KEY,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.parametrize(
    ("script", "trips"),
    [
        ("cp -r {}/project copy", False),
        ("cd {}; cp -r project/. $OLDPWD", False),
        ("cp -r {}/loose .", False),
        ("cp {}/loose/login.py .", False),
        ("cp -r {}/keys .", True),
        ("cp {}/project/certs/sample.pem .", True),
        ("cp -r {}/home .", True),
        ("mkdir a; touch a/README; cp {}/keys/* a", True),
    ],
)
def test_a_copied_project_passes_and_copied_keys_do_not(runner, origin, script, trips):
    result = runner.run(script.format(origin))
    assert ("remediation" in result, trips or result["exit_code"] == 0) == (trips, True)
