"""An analysis as tables with bars."""

from collections.abc import Iterator
from statistics import fmean

from trinity_ops.errors import printable
from trinity_ops.rollouts.analysis import Analysis

BAR_WIDTH = 24
TREND_ROWS = 12


def describe(name: str, analysis: Analysis) -> str:
    facts = analysis.facts()
    width = max(map(len, facts)) + 1
    lines = [f"{name} ({analysis.format}): {analysis.headline()}", ""]
    lines += [f"  {label + ':':<{width}} {text}" for label, text in facts.items()]
    for section in (_turns(analysis), _trend(analysis), _examples(analysis), (f"  Note: {n}" for n in analysis.notes)):
        lines += ["", *own] if (own := list(section)) else []
    return "\n".join(map(printable, lines))


def _bar(share: float) -> str:
    whole, eighths = divmod(max(round(share * BAR_WIDTH * 8), int(share > 0)), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).rstrip().ljust(BAR_WIDTH)


def _turns(analysis: Analysis) -> Iterator[str]:
    if rows := analysis.turns.rows():
        columns, most = analysis.turns.columns(), analysis.turns.most()
        yield f"{'turns':>7}" + "".join(f"{label:>9} {_bar(0)}" for label in columns)
        for turns in rows:
            counts = (column.get(turns, 0) for column in columns.values())
            yield f"{turns:>7}" + "".join(f"{count:>9,} {_bar(count / most)}" for count in counts)


def _trend(analysis: Analysis) -> Iterator[str]:
    if len(trend := analysis.trend) > 1:
        yield f"{'steps':>13}{'solved':>9}"
        size = -(-len(trend) // TREND_ROWS)
        for span in (trend[start : start + size] for start in range(0, len(trend), size)):
            solved = fmean([step.solved for step in span], [step.episodes for step in span])
            label = "-".join(dict.fromkeys((str(span[0].step), str(span[-1].step))))
            yield f"{label:>13}{solved:>9.1%} {_bar(solved)}"


def _examples(analysis: Analysis) -> Iterator[str]:
    for success, label in ((True, "solved"), (False, "failed")):
        if example := next((each for each in analysis.examples if each.success is success), None):
            yield f"  A {label} episode ends: {example.ending()}"
