"""How a deploy's settings and the owner's edits on the box come together."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.config.file import editing_config, read_config
from homing_pigeon.config.seed import REVISION, apply_seed, merge
from homing_pigeon.errors import ConfigError

NAMES = st.sampled_from(["key_policies", "security", "a", "b"])
VALUES = st.recursive(st.sampled_from([1, 2, None, [1]]), lambda inner: st.dictionaries(NAMES, inner, min_size=1))
CONFIGS = st.dictionaries(NAMES, VALUES)


@given(CONFIGS, CONFIGS)
def test_a_change_on_one_side_alone_is_taken_whole_and_only_once(before, changed):
    assert merge(before, changed, before) == changed
    assert merge(before, before, changed) == changed
    assert merge(before, changed, changed) == changed


@pytest.mark.parametrize(
    ("before", "after", "on_box", "merged"),
    [
        ({"workers": 1}, {"workers": 2}, {"workers": 3}, {"workers": 2}),
        ({"workers": 1}, {"workers": 1, "judge": "off"}, {}, {"judge": "off"}),
        ({"dri": {"a": 1}}, {}, {"dri": {"a": 1, "b": 2}}, {"dri": {"b": 2}}),
        ({}, {"recipes": {"a": {}}}, {"recipes": {"b": {}}}, {"recipes": {"a": {}, "b": {}}}),
        ({"recipes": {"a": {"x": 1}}}, {}, {"recipes": {"a": {"x": 1, "y": 2}, "b": {}}}, {"recipes": {"b": {}}}),
    ],
)
def test_changes_on_both_sides(before, after, on_box, merged):
    assert merge(before, after, on_box) == merged


@pytest.mark.parametrize(("revision", "view"), [(1, "summary"), (3, "full")])
def test_only_a_rollback_restores_what_a_deploy_replaced(tmp_path, revision, view):
    file = tmp_path / "config.json"
    apply_seed({REVISION: 1, "max_result_view": "full"}, file)
    with editing_config(file) as config:
        config["max_result_view"] = "summary"
    apply_seed({REVISION: 2, "max_result_view": "attested"}, file)
    with editing_config(file) as config:
        config["workers"] = 3
    apply_seed({REVISION: revision, "max_result_view": "full"}, file)
    assert read_config(file) == {"max_result_view": view, "workers": 3}


def test_a_damaged_config_is_left_for_the_owner_and_a_deleted_one_is_made_again(tmp_path):
    file = tmp_path / "config.json"
    apply_seed({"workers": 2}, file)
    file.write_text("{typo")
    with pytest.raises(ConfigError, match="not valid JSON"):
        apply_seed({"workers": 3}, file)
    assert file.read_text() == "{typo"
    file.unlink()
    apply_seed({"workers": 2}, file)
    assert json.loads(file.read_text()) == {"workers": 2}
    assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}
