"""A tail shows a progress bar's last state, and never half of a secret."""

import pytest

from homing_pigeon.config.loading import parse_settings
from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Output, StreamWriter
from tests.support.boxes import base_config


def tail(folder, text, view, growing=True):
    writer = StreamWriter(folder, "stdout", 10**7)
    writer.write(text.encode())
    writer.close()
    view_filter = ViewFilter(view, view, parse_settings(base_config(folder)))
    return StreamReader(Output(folder).stream("stdout"), view_filter, growing).last_lines(5)


@pytest.mark.parametrize("view", ["full", "redacted"])
@pytest.mark.parametrize("steps", [3, 900, 30_000])
@pytest.mark.parametrize("form", ["\rstep {} of many", "step {}\r", "\r\x1b[K{0}it [{bar:<9}] 1.5 MB/s"])
def test_the_last_state_is_shown(tmp_path, view, steps, form):
    states = [form.format(n, bar="#" * (9 * n // steps)) for n in range(1, steps + 1)]
    assert tail(tmp_path, "begun\r\n" + "".join(states), view) == ["begun", states[-1].strip("\r")]


def test_a_finished_bar_is_one_line(tmp_path):
    assert tail(tmp_path, "\r1%\r100%\r\ndone\n", "redacted", growing=False) == ["100%", "done"]


def test_a_state_that_may_be_half_a_secret_waits(tmp_path):
    assert tail(tmp_path, "\rstep 1\rstep 2\rusing ghp_a1B2c3D4", "redacted") == ["step 2"]
