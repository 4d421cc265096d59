import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.records.training import TrainingMetrics
from trinity_ops.reports.charts import Point, plot
from trinity_ops.reports.curves import NightCurves, band_of, curves_data

VALUES = st.floats(-1e30, 1e30) | st.sampled_from([math.nan, math.inf, -math.inf])
NIGHT = st.dictionaries(st.integers(0, 6), st.dictionaries(st.sampled_from("ab"), VALUES), max_size=5)


@given(st.lists(NIGHT, max_size=4))
def test_the_band_is_the_range_of_the_finite_values_at_each_step(nights):
    band = band_of([NightCurves.of(TrainingMetrics(night)) for night in nights])
    assert band.low.keys() == {name for night in nights for values in night.values() for name in values}
    for name in band.low:
        for step, low, high in zip(band.steps, band.low[name], band.high[name], strict=True):
            values = list(filter(math.isfinite, (night.get(step, {}).get(name, math.nan) for night in nights)))
            assert (low, high) == (pytest.approx((min(values), max(values)), rel=1e-4) if values else (None, None))


def test_a_metric_that_was_not_logged_differs_from_one_that_is_not_finite():
    data = curves_data(TrainingMetrics({1: {"loss": 0.0}, 3: {"loss": math.nan}}, {2: {"reward": 1}}))
    assert data["steps"] == [1, 2, 3] and data["values"] == {"loss": [0.0, None, "nan"], "reward": [None, 1, None]}


def test_hovering_over_a_small_chart_gives_each_named_line():
    lines = {"a": [Point(0, 0.5), Point(1, 0.25, title="night two")], "b": [Point(0, 0.75)]}
    assert plot(lines).readings(percent=True, x_labels=["1 Dec", "2 Dec"]) == [
        (0, "a, 1 Dec: 50.0%\nb, 1 Dec: 75.0%"),
        (1, "a, night two, 25.0%"),
    ]
