"""What the consent page says that the key may do."""

import json

import pytest

from homing_pigeon.gateway.key_summary import describe_key
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.gateways import SignIn, box_with_key
from tests.support.runners import SANDBOX


def jobs_sent(box):
    return len(json.loads(box.owner("jobs", "--json", "--limit", 1000).stdout))


def test_the_box_is_described_only_while_pairing_and_asked_once(gateway, box):
    sign_in = SignIn(gateway)
    sign_in.finish()
    assert "no sandbox" not in sign_in.page().text
    gateway.pair()
    wait_for(lambda: "no sandbox" in sign_in.page().text, "the box's answer")
    asked = jobs_sent(box)
    assert not any("diary" in sign_in.page().text for _ in range(5))
    assert jobs_sent(box) == asked > 0


@pytest.mark.needs("bwrap")
def test_the_outline_follows_each_keys_policy_on_a_real_box(tmp_path):
    policies = {
        "web": {"allowed_recipes": ["build"], "approval": "always"},
        "default": {"allowed_hosts": ["a.example"]},
    }
    settings = {"recipes": {"build": {"script": "true"}}, "max_result_view": "redacted", "key_policies": policies}
    with box_with_key(tmp_path, security=SANDBOX, **settings) as (runner, config), Client.from_settings(config) as web:
        wide, narrow = (list(describe_key(c.run(kind="box_info").members["info"])) for c in (runner.client, web))
    assert wide[0] == "Run scripts in a sandbox, and reach 1 of your listed hosts."
    assert narrow == [
        "Run 1 of your recipes, and no script of its own.",
        "See output and file content, with recognised secrets taken out.",
        "Every job waits for your approval.",
    ]
