"""The whole loop by email under the hosted profile: send, install, fail, read, patch, pass, bring home."""

import pytest

from homing_pigeon.sender import inline_file
from tests.support.mail import NEEDS_DOVECOT
from tests.support.runners import free_port
from tests.support.web import Site
from tests.support.wheels import wheel

pytestmark = [*NEEDS_DOVECOT, pytest.mark.needs("bwrap")]

TEST = """\
import unittest, shop
class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total([150, 250]), "4.00")
"""
SHOP = "import cents\ndef total(prices):\n    return cents.show(sum(prices[1:]))\n"
RUN_TESTS = "env/bin/python -m unittest > report.txt 2>&1; code=$?; cat report.txt; exit $code"


def test_run_the_tests_read_the_failure_patch_and_run_again(make_runner, mail):
    name, content = wheel("cents", "def show(cents):\n    return f'{cents / 100:.2f}'\n")
    with Site({"/simple/cents/": f'<a href="/{name}">{name}</a>'.encode(), f"/{name}": content}) as index:
        allowed = {"confinement": {"allowed_hosts": [f"127.0.0.1:{index.port}"]}}
        runner = make_runner(profile="hosted", security=allowed, metrics={"port": free_port()}, **mail.settings)
        box = runner.client
        steps = [
            {"name": "environment", "run": "python3 -m venv env", "check": "test -x env/bin/pip"},
            {"name": "install", "run": f"env/bin/pip install -q --index-url {index.url}/simple cents"},
            {"name": "test", "run": RUN_TESTS},
        ]
        first = box.run(
            steps=steps, workspace="shop", files=[inline_file("shop.py", SHOP), inline_file("test_shop.py", TEST)]
        )
    assert [step["status"] for step in first.members["steps"]] == ["ok", "ok", "failed"], first.stdout

    (failure,) = box.query(first.job_id, [{"op": "grep", "pattern": "^AssertionError"}])["answers"]
    assert failure["matches"] == ["AssertionError: '2.50' != '4.00'"]

    patch = inline_file("shop.py", SHOP.replace("[1:]", ""))
    second = box.run(RUN_TESTS, workspace="shop", files=[patch], outputs=["report.txt"])
    assert (second.ok, second.members["view"], second.stdout[-3:]) == (True, "redacted", "OK\n")

    # The profile's view brings the report home as redacted text. Binary files leave only under `full`.
    assert second.files == {"report.txt": second.stdout.encode()}
    runner.reconfigure(max_result_view="full")
    assert box.run("true", workspace="shop", outputs=["report.txt"]).files == {"report.txt": second.stdout.encode()}
