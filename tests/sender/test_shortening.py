from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.sender.tools.shortening import as_json, shortened

long_text = st.builds(lambda piece, times: piece * times, st.text(max_size=8), st.integers(0, 2000))
long_list = st.builds(lambda item, times: [item] * times, st.text(max_size=80), st.integers(0, 300))
member = long_text | long_list | st.lists(st.fixed_dictionaries({"stdout": long_text}), max_size=5)


@given(st.dictionaries(st.sampled_from(["a", "b", "c", "note"]), member), st.integers(1000, 30_000))
def test_reply_always_fits_and_keeps_its_id(members, max_chars):
    reply = members | {"job_id": "j" * 128}
    short = shortened(reply, max_chars, "Ask again.")
    assert len(as_json(short)) <= max_chars
    assert short["job_id"] == reply["job_id"]
    assert short == reply or "Ask again." in short["shortened"]


def test_every_step_of_a_long_runbook_stays():
    steps = [{"name": f"step {number}", "status": "ok", "stdout": "line\n" * 5000} for number in range(64)]
    short = shortened({"steps": steps}, 24_000, "")
    assert [step["name"] for step in short["steps"]] == [step["name"] for step in steps]


def test_base64_comes_whole_or_not_at_all():
    outputs = [{"name": "big", "content_b64": "QUFB" * 9000}, {"name": "small", "content_b64": "QUFB" * 100}]
    big, small = shortened({"outputs": outputs}, 24_000, "")["outputs"]
    assert (big, small) == ({"name": "big", "omitted": "too large for max_chars"}, outputs[1])
