"""A study's result in words: for the terminal, for a pull request, and for its page."""

import math
import re
from collections.abc import Sequence

from rich.table import Column

from trinity_ops.base.errors import printable
from trinity_ops.config.code import describe_code, short_pin
from trinity_ops.experiments.differences import Difference
from trinity_ops.experiments.results import ArmResult, BisectionResult, ExperimentResult, ExperimentStatus, StudyResult
from trinity_ops.reports.tables import table_lines
from trinity_ops.store.run_entry import SPEEDS, TRAINING_THROUGHPUT

METHOD = "Intervals are over seeds, and hold together at 95%. Speeds are in tokens a second."


def status_of(arms: Sequence[ArmResult]) -> ExperimentStatus:
    outcomes = {arm.outcome for arm in arms}
    if "worse" in outcomes:
        return "worse"
    if any(trial.state == "broken" for arm in arms for trial in arm.trials):
        return "incomplete"
    if "better" in outcomes:
        return "better"
    return "cannot tell yet" if "cannot tell yet" in outcomes else "done"


def experiment_headline(arms: Sequence[ArmResult]) -> str:
    reference, *others = arms
    trials = [trial for arm in arms for trial in arm.trials]
    finished, broken = (sum(trial.state == state for trial in trials) for state in ("finished", "broken"))
    by_urgency = sorted(others, key=lambda arm: ("worse", "no result", "better", "cannot tell yet").index(arm.outcome))
    parts = [_against_reference(arm) for arm in by_urgency[:3]] if reference.score is not None else []
    if len(others) > len(parts) > 0:
        parts.append(f"{len(others) - len(parts)} more arm(s)")
    if not others and reference.score is not None:
        scores = [trial.value for trial in reference.trials if trial.value is not None]
        parts.append(
            f"solved {reference.score:.1%} over {len(scores)} seed(s), from {min(scores):.1%} to {max(scores):.1%}"
        )
    if finished < len(trials):
        parts.append(f"{finished} of {len(trials)} runs have finished" + (f", and {broken} broke" if broken else ""))
    return "; ".join(parts)


def _against_reference(arm: ArmResult) -> str:
    if arm.outcome == "no result":
        return f"{arm.name} has no result"
    if told := [(measure, each) for measure, each in arm.differences.items() if each.outcome != "cannot tell yet"]:
        reasons = (f"{each.outcome} in {measure}, by {change_text(measure, each)}" for measure, each in told)
        return f"{arm.name} is {', and '.join(reasons)}"
    score = arm.differences["score"]
    return f"{arm.name}: cannot tell yet, at {change_text('score', score)}, {_what_would_tell(score)}"


def _what_would_tell(difference: Difference) -> str:
    if difference.noise_from is None:
        return "as one seed tells no noise, and no nightly series is alike enough to lend it. Use at least 2 seeds"
    if difference.seeds_needed:
        return f"where about {difference.seeds_needed} seeds would tell"
    return "which is too small for 100 seeds to tell"


def change_text(measure: str, difference: Difference | None) -> str:
    if difference is None or difference.change is None:
        return ""

    def amount(value: float) -> str:
        return f"{value * 100:+z.1f}" if measure == "score" else f"{math.expm1(min(value, 20)):+z.0%}"

    text = amount(difference.change) + (" points" if measure == "score" else "")
    if difference.low is None or difference.high is None:
        return text
    return f"{text} [{amount(difference.low)}, {amount(difference.high)}]"


def table_of(result: StudyResult) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows."""
    if isinstance(result, BisectionResult):
        return ["commit", "subject", "first bad", result.measure], [
            [
                short_pin(each.id),
                each.subject,
                f"{each.probability:.1%}" if each.number else "",
                _values(result, each.number),
            ]
            for each in result.commits
        ]
    header = ["arm", "outcome", "runs", "solved", "difference", TRAINING_THROUGHPUT, "difference", "GPU hours"]
    return header, [
        [
            arm.name,
            arm.outcome,
            f"{sum(trial.state == 'finished' for trial in arm.trials)} of {len(arm.trials)}",
            _known(arm.score, ".1%"),
            change_text("score", arm.differences.get("score")),
            _known(arm.speeds.get(TRAINING_THROUGHPUT), ",.0f"),
            change_text(TRAINING_THROUGHPUT, arm.differences.get(TRAINING_THROUGHPUT)),
            _known(arm.gpu_hours, ",.2f"),
        ]
        for arm in result.arms
    ]


def _known(value: float | None, spec: str) -> str:
    return "unknown" if value is None else format(value, spec)


def _values(result: BisectionResult, number: int) -> str:
    commit = next(each for each in result.commits if each.number == number)
    if commit.is_untestable:
        return "cannot be tested"
    return ", ".join(value_text(result.measure, trial.value) or trial.state for trial in commit.trials)


def value_text(measure: str, value: float | None) -> str:
    if value is None:
        return ""
    if measure in SPEEDS:
        return f"{math.exp(value):,.0f}"
    if measure.startswith(("check", "crash")):
        return "passed" if value else "failed"
    return f"{value:.1%}" if measure == "score" else f"{value:.3g}"


def remarks_on(result: StudyResult) -> list[str]:
    if isinstance(result, BisectionResult):
        broken = [(short_pin(each.id), trial) for each in result.commits for trial in each.trials if trial.cause]
        counts = f"{result.suspects} commit(s) of {result.package}; {result.new_runs} new run(s)."
        return [counts, *(f"{name}: {trial.cause}" for name, trial in broken)]
    remarks = [METHOD] if len(result.arms) > 1 else []
    for arm in result.arms:
        if arm.code:
            remarks.append(f"{arm.name} ran {describe_code(arm.code)}.")
        if (score := arm.differences.get("score")) and "nights" in (score.noise_from or ""):
            remarks.append(f"{arm.name} has few seeds, so its interval borrows the noise of the nightly series.")
        if arm.outcome == "cannot tell yet" and score and len(result.arms) > 4:  # the headline has room for three
            remarks.append(f"{_against_reference(arm)}.")
        if arm.caveat:
            remarks.append(f"{arm.name}: {arm.caveat}.")
        remarks += [f"{arm.name}, seed {trial.seed}: {trial.cause}" for trial in arm.trials if trial.cause]
    if isinstance(result, ExperimentResult) and result.status == "incomplete":
        remarks.append("Run it again to repeat only the runs that broke.")
    return remarks


def describe_study(result: StudyResult) -> list[str]:
    header, rows = table_of(result)
    table = ["", *table_lines([Column(name) for name in header], rows)] if rows else []
    first = f"{result.benchmark} {result.id}: {result.status}: {result.headline}"
    return [printable(line) for line in (first, *table, "", *remarks_on(result))]


def as_markdown(result: StudyResult) -> str:
    header, rows = table_of(result)
    table = [
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *(map(_inert, row) for row in rows))
    ]
    title = f"### {_inert(result.benchmark)}: {result.status}"
    remarks = [f"- {_inert(remark)}" for remark in remarks_on(result)]
    return "\n".join([title, "", _inert(result.headline), "", *table, "", *remarks, ""])


def _inert(text: str) -> str:
    """Keep text from being read as Markdown, as HTML, or as a mention that would notify someone."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~#$!]", lambda found: f"\\{found[0]}", printable(" ".join(text.split())))
    return escaped.replace("@", "@\u200b")
