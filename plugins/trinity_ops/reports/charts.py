"""The geometry of a small chart whose points have intervals, tones and links. A template draws it as SVG.

A run's metrics, which are many and long, are drawn in the browser instead: see `curves.py`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_DOTS = 120


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    title: str = ""
    tone: str = ""  # a CSS class
    link: str = ""


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    low: float
    high: float

    def share(self, value: float) -> float:
        """Return how far along the axis `value` lies."""
        return (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5


def round_ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Return up to seven multiples of 1, 2 or 5 that enclose the range."""
    span = max(high - low, abs(high) * 1e-3) if high > low else abs(high) / 2 or 1
    power = 10 ** math.floor(math.log10(max(span, 1e-12) / 5))
    step = max(next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5.001), int(whole))
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


@dataclass(frozen=True)
class Plot:
    lines: dict[str, list[Point]]
    x: Axis
    y: Axis
    dots: bool

    def readings(self, percent: bool = False, x_labels: Sequence[str] | None = None) -> list[tuple[float, str]]:
        """Return what hovering shows: for each x, its share of the width and a line of text for each point there."""
        by_x: dict[float, list[str]] = {}
        for name, line in self.lines.items():
            for point in line:
                amount = f"{point.y:.1%}" if percent else f"{point.y:,.6g}"
                if not point.title:
                    text = f"{x_labels[int(point.x)] if x_labels else f'{point.x:g}'}: {amount}"
                else:
                    text = point.title if "%" in point.title else f"{point.title}, {amount}"
                by_x.setdefault(point.x, []).append(f"{name}, {text}" if len(self.lines) > 1 else text)
        return [(round(self.x.share(x), 4), "\n".join(texts)) for x, texts in by_x.items()]


def plot(lines: dict[str, Iterable[Sequence[object]]], *, tight: bool = False) -> Plot | None:
    """Lay out a chart. Each line's points are the fields of `Point`. Those without a finite value are left out."""
    points = {name: [Point(*each) for each in line if _finite(each[1])] for name, line in lines.items()}  # type: ignore[arg-type]
    if not (every := [point for line in points.values() for point in line]):
        return None
    xs = [point.x for point in every]
    ys = [value for point in every for value in (point.y, point.low, point.high) if value is not None]
    x_ticks = [tick for tick in round_ticks(min(xs), max(xs), whole=True) if min(xs) <= tick <= max(xs)]
    y_ticks = [min(ys), max(ys)] if tight else round_ticks(min(ys), max(ys))
    x, y = Axis(x_ticks, min(xs), max(xs)), Axis(y_ticks, y_ticks[0], y_ticks[-1])
    return Plot({name: line for name, line in points.items() if line}, x, y, len(set(xs)) <= MAX_DOTS)


def _finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300
