"""Small inputs that once crashed a parser, or took far more memory than their size explains."""

import tracemalloc

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import load
from homing_pigeon.errors import ConfigError
from tests.fuzz.messages import python, shell, unsigned_body

MIB = 1024 * 1024
DOUBLE_TWICE = "cat a a > b; cat b b > a\n"


@pytest.mark.parametrize(
    ("target", "text", "most_mib"),
    [
        pytest.param(shell, "echo x > a\n" + DOUBLE_TWICE * 14, 128, id="a file doubled again and again"),
        pytest.param(shell, "echo x > a\n" + DOUBLE_TWICE * 9 + "cat" + " a" * 1000, 16, id="a file named many times"),
        pytest.param(shell, f"find {'a' * 30_000} -exec echo {'{}' * 15_000} ';'", 16, id="find with many marks"),
        pytest.param(shell, f"echo {'a' * 30_000} | xargs -I@ echo {'@' * 15_000}", 16, id="xargs with many marks"),
        pytest.param(shell, "echo x > a\n" + DOUBLE_TWICE * 9 + "tee -a" + " b c d" * 999 + " < a", 128, id="tee"),
        pytest.param(shell, "a=x;" + "a=$a$a;" * 40, 128, id="a variable doubled again and again"),
        pytest.param(shell, f"a={'x' * 99};" + "a=${a//x/$a};" * 9, 16, id="a variable put into itself"),
        pytest.param(shell, "printf '%999999999s' x", 16, id="a wide field"),
        pytest.param(python, "a = 'x'\n" + "a = a + a\n" * 40 + "import os; os.system(a)", 128, id="Python doubling"),
        pytest.param(python, "print('x' * 10**9, [0] * 10**9, 9**9**9, f'{1:999999999}')", 16, id="Python products"),
        pytest.param(unsigned_body, "🕊" + "> ab" * 250_000, 14, id="short words in wide characters"),
    ],
)
def test_memory_stays_in_proportion(target, text, most_mib):
    tracemalloc.start()
    try:
        target(text.encode())
        assert tracemalloc.get_traced_memory()[1] < most_mib * MIB
    finally:
        tracemalloc.stop()


def test_a_secret_file_in_the_home_of_an_unknown_user_is_named_as_missing(tmp_path):
    write_config(tmp_path / "config.json", {"shared_secret_file": "~no-such-user/secret", "transports": ["file"]})
    with pytest.raises(ConfigError, match="shared_secret_file: cannot read that file"):
        load(tmp_path / "config.json")
