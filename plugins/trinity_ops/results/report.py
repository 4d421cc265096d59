"""`report.html`: one page that opens offline and loads nothing."""

import io
from collections.abc import Mapping
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trinity_ops.episode import Episode
from trinity_ops.results.summary import Summary

REWARD = "critic/score/mean"  # verl's name for the mean reward of a training batch, under any algorithm
_INK, _LINE = "#7d8590", "#2f81f7"  # legible on both the light and the dark page


def render_report(summary: Summary, metrics: Mapping[str, Any], disputed: Mapping[str, list[Episode]]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("trinity_ops.results"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    rewards = {int(step): values[REWARD] for step, values in metrics["trainer"].items() if REWARD in values}
    return templates.get_template("report.html").render(
        summary=summary, results=summary.results, disputed=disputed, reward_curve=_curve(rewards, "mean reward")
    )


def _curve(values: Mapping[int, float], label: str) -> Markup:
    style: Any = {
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), _INK),
    }
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(8, 2.8), layout="constrained")
        axes = figure.subplots()
        steps = sorted(values)
        axes.plot(steps, [values[step] for step in steps], color=_LINE, marker="o" if len(steps) <= 50 else None)
        axes.set(xlabel="training step", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y", alpha=0.2)
        drawing = io.StringIO()
        figure.savefig(drawing, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date")))
    svg = drawing.getvalue()
    return Markup(svg[svg.index("<svg") :])  # only numbers and our own labels are in it
