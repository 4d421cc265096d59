"""A series' nights as the points of a chart. Each is coloured by what became of that chart's own measure."""

from collections.abc import Sequence

from trinity_ops.reports.charts import Point
from trinity_ops.store.run_entry import RunEntry


def score_points(root: str, nights: Sequence[RunEntry], *, intervals: bool) -> list[Point]:
    points = []
    for number, night in enumerate(nights):
        if night.score is not None:
            point = _point(root, number, night, "score", night.score, f"{night.score:.1%}")
            points.append(point._replace(low=night.low, high=night.high) if intervals else point)
    return points


def base_points(root: str, nights: Sequence[RunEntry]) -> list[Point]:
    return [
        Point(number, night.base_score, title=f"{night.run}: {night.base_score:.1%}", link=f"{root}/runs/{night}")
        for number, night in enumerate(nights)
        if night.base_score is not None
    ]


def speed_points(root: str, nights: Sequence[RunEntry], measure: str) -> list[Point]:
    return [
        _point(root, number, night, measure, speed.tokens_per_second, f"{speed.tokens_per_second:,.0f} tokens/s")
        for number, night in enumerate(nights)
        if (speed := night.speeds.get(measure))
    ]


def _point(root: str, number: int, night: RunEntry, measure: str, value: float, shown: str) -> Point:
    status = night.statuses.get(measure, "new")
    return Point(number, value, title=f"{night.run}: {status}, {shown}", tone=status, link=f"{root}/runs/{night}")
