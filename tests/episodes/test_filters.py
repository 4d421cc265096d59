import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.base.errors import OpsError
from trinity_ops.episodes.filters import Filters, Range, parse_episode_name

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**9), 10**9)


@given(numbers, numbers)
def test_a_range_reads_back(one, other):
    low, high = sorted((one, other))
    assert Range.parse(f"{low}..{high}") == (low, high) and Range.parse(f" {low} ") == (low, low)
    assert Range.parse(f"{low}..") == (low, math.inf) and Range.parse(f"..{high}") == (-math.inf, high)


@given(st.sampled_from(list(Filters.model_fields)), st.text("0123456789.-+e nainf") | st.text())
def test_any_text_is_a_filter_or_one_clear_error(name, text):
    try:
        assert (getattr(Filters.parse({name: text}), name) is None) == (text == "")
    except OpsError as error:
        assert str(error).startswith(f"The filter {name} cannot be") and "\n" not in str(error)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        *(({"step": text}, "a range such as") for text in ("..", "nan", "1-5", "1...5", "1..2..3")),
        ({"reward": "2..1"}, "ends before it starts"),
        ({"search": "x" * 1001}, "at most 1000"),
        ({"rewards": "1"}, "Did you mean 'reward'"),
    ],
)
def test_what_is_refused(filters, message):
    with pytest.raises(OpsError, match=message):
        Filters.parse(filters)


def test_a_dumps_name_may_hold_a_colon():
    assert parse_episode_name("12:30/a.jsonl:7") == {"dump": "12:30/a.jsonl", "episode": "7"}
