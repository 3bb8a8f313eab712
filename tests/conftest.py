import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mail import MailServer
from tests.support.runners import Runner

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def forget_real_box(environ):
    """A contributor's own settings would beat each test's config, and could lead a test runner to their real box."""
    for name in list(environ):
        if name.startswith(("PIGEON_", "HOMING_PIGEON_")) and name not in ("PIGEON_TEST_DATA", "PIGEON_SOAK"):
            del environ[name]


forget_real_box(os.environ)
os.environ["PATH"] += os.pathsep + "/usr/sbin"
# A shell starts a background command with Ctrl-C ignored, and the programs that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="turn every skip into a failure")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if missing := [program for program in marker.args if not shutil.which(program)]:
            pytest.skip(f"needs {', '.join(missing)}")
    if item.get_closest_marker("needs_root") and os.geteuid() != 0:
        pytest.skip("needs root")


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def third_party():
    """A folder of other people's data that the project may not carry: `openapi/` and `sigstore/`."""
    if not (folder := os.environ.get("PIGEON_TEST_DATA")):
        pytest.skip("set PIGEON_TEST_DATA to a folder that holds openapi/ and sigstore/")
    return Path(folder)


@pytest.fixture
def make_runner(tmp_path_factory):
    """Starts real runners, and stops them after the test."""
    runners = []

    def make(start=True, **options):
        runners.append(Runner(tmp_path_factory.mktemp("box") / "runner", **options))
        return runners[-1].start() if start else runners[-1]

    yield make
    for runner in runners:
        runner.stop()


@pytest.fixture(scope="session")
def dovecot():
    with MailServer() as server:
        yield server


@pytest.fixture
def mail(dovecot, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.ca_file))
    return dovecot.fresh_mailbox()
