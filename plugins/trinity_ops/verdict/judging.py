"""Judge a run against its series: its score, its two speeds, and its gain over the base model."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from trinity_ops.records.verdict import Check, Measure, Status, Trend, Verdict
from trinity_ops.store.baseline_policy import BaselinePolicy
from trinity_ops.store.run_entry import SPEEDS, RunEntry
from trinity_ops.verdict.baseline import History, history_of, joins_series
from trinity_ops.verdict.shifts import DOWN, MIN_NIGHTS, Observation, Reading, Sensitivity, ShiftDetector, runs_of

SCORE_ALARM = 0.002
RECOMMENDED_RERUNS = 3
# Speeds are judged in logarithms, and must also change by a tenth.
SPEED_SENSITIVITY = Sensitivity(alarm=0.0001, least_noise=0.002, least_outlier_scale=0.05, least_shift=-math.log(0.9))


def judge(tonight: RunEntry, earlier: Sequence[RunEntry], policy: BaselinePolicy) -> Verdict:
    """Return tonight's verdict. `earlier` are the benchmark's runs before it, oldest first."""
    series, history = _series_before(tonight, earlier, policy)
    joins = joins_series(tonight, series)
    score = read_score(tonight, history, joins)
    speeds = [_check_speed(measure, tonight, history, joins) for measure in SPEEDS if measure in tonight.speeds]
    checks = [_check("score", tonight.score or 0.0, score, float), *speeds]
    verdict = Verdict(
        status=status_of(tonight, checks[0].status, *(check.status for check in speeds)),
        headline=_headline(tonight, checks, history.nights if joins else []),
        checks=checks,
        baseline=[night.run for night in score.baseline],
    )
    if score.shift:
        verdict.control = _control(tonight, [run for run in series if run.run in verdict.baseline])
    return verdict


def is_doubtful(
    tonight: RunEntry, earlier: Sequence[RunEntry], policy: BaselinePolicy, most_reruns: int = RECOMMENDED_RERUNS
) -> bool:
    """Return whether tonight should be run once more with another seed, given its `rerun_scores` so far."""
    if tonight.score is None or tonight.is_below_base or len(tonight.rerun_scores) >= most_reruns:
        return False
    series, history = _series_before(tonight, earlier, policy)
    detector = replay(history, score_sensitivity(tonight.tasks), observed_score)
    return joins_series(tonight, series) and detector.is_doubtful(observed_score(tonight))


def _series_before(
    tonight: RunEntry, earlier: Sequence[RunEntry], policy: BaselinePolicy
) -> tuple[list[RunEntry], History]:
    series = [run for run in earlier if run.comparison_key == tonight.comparison_key]
    return series, history_of([*series, tonight], policy).before(tonight.run)  # a reset may start at this very run


def status_of(tonight: RunEntry, score: Status | None, *speeds: Status | None) -> Status:
    return "regressed" if tonight.is_below_base or "regressed" in speeds else score or "new"


def score_sensitivity(tasks: int) -> Sensitivity:
    """The nights' spread already holds the sampling noise, so the number of tasks only sets floors."""
    half_the_sampling_noise = 0.25 / math.sqrt(tasks)
    return Sensitivity(SCORE_ALARM, least_noise=0.5 / tasks, least_outlier_scale=max(0.01, half_the_sampling_noise))


def observed_score(run: RunEntry) -> Observation:
    return Observation(run.run, run.score or 0.0, is_sound=not run.is_below_base, reruns=tuple(run.rerun_scores))


def read_score(tonight: RunEntry, history: History, joins: bool = True) -> Reading:
    detector = replay(history, score_sensitivity(tonight.tasks), observed_score)
    return (detector.observe if joins else detector.judge_alone)(observed_score(tonight))


def replay(
    history: History, sensitivity: Sensitivity, observe: Callable[[RunEntry], Observation | None]
) -> ShiftDetector:
    """Return the detector as the nights so far have left it. No verdict is stored for this, so none can go stale."""
    detector = ShiftDetector(sensitivity, list(filter(None, map(observe, history.pinned))))
    for night in filter(None, map(observe, history.accepted)):
        detector.accept(night)
    for night in filter(None, map(observe, history.judged)):
        detector.observe(night)
    return detector


def trend_of(reading: Reading) -> Trend | None:
    if reading.usual is None:
        return None
    if reading.shift is None:
        return "steady"
    return "regressed" if reading.shift.direction == DOWN else "improved"


def _check(measure: Measure, value: float, reading: Reading, to_unit: Callable[[float], float]) -> Check:
    check = Check(measure=measure, value=value, nights=len(reading.baseline), status=trend_of(reading))
    if reading.usual is None:
        check.remark = f"it needs {MIN_NIGHTS} nights{'' if measure == 'score' else ' on this hardware'}"
        return check
    check.usual, check.smallest_drop = to_unit(reading.usual), reading.margin
    if reading.shift:
        nights, runs = reading.shift.nights, runs_of(reading.shift.nights)
        check.since, check.nights_since = nights[0].run, len(nights)
        check.mean_since = sum(map(to_unit, runs)) / len(runs)
    return check


def _check_speed(measure: Measure, tonight: RunEntry, history: History, joins: bool) -> Check:
    speed = tonight.speeds[measure]

    def observed_speed(run: RunEntry) -> Observation | None:
        own = run.speeds.get(measure)
        is_alike = own and own.setting == speed.setting and not run.resumed
        return Observation(run.run, math.log(own.tokens_per_second)) if own and is_alike else None

    detector = replay(history, SPEED_SENSITIVITY, observed_speed)
    if (observation := observed_speed(tonight)) is None:
        return Check(measure=measure, value=speed.tokens_per_second, nights=0, remark="the run was resumed")
    reading = (detector.observe if joins else detector.judge_alone)(observation)
    check = _check(measure, speed.tokens_per_second, reading, math.exp)
    check.smallest_drop = reading.margin and 1 - math.exp(-reading.margin)
    return check


def _headline(tonight: RunEntry, checks: Sequence[Check], nights: Sequence[RunEntry]) -> str:
    score, *speeds = checks
    if score.usual is None:
        parts = [f"solved {score.value:.1%} of {tonight.tasks:,} tasks, and the base model {tonight.base_score:.1%}"]
    else:
        change = f"{(score.value - score.usual) * 100:+z.1f} points on the usual {score.usual:.1%}"
        if score.since:
            parts = [
                f"solved {score.value:.1%}, {change}; {'down' if score.status == 'regressed' else 'up'} {score.onset()}"
            ]
        else:
            parts = [f"solved {score.value:.1%}, {change} (a drop of {score.drop()} would show at once)"]
    if tonight.rerun_scores:
        parts.append(_reruns(tonight.rerun_scores, score))
    if tonight.is_below_base:
        parts.append(_below_base(tonight, nights))
    elif score.usual is None:
        parts.append(f"{score.nights} of the {MIN_NIGHTS} comparable nights that a verdict needs")
    for speed in speeds:
        if speed.status == "regressed" and speed.usual:
            fall = f"fell {1 - speed.value / speed.usual:.0%} to {speed.amount(speed.value)}"
            parts.append(f"{speed.measure} {fall}, {speed.onset()}")
    return "; ".join(parts)


def _reruns(scores: Sequence[float], score: Check) -> str:
    reruns = "a rerun with another seed" if len(scores) == 1 else f"{len(scores)} reruns with other seeds"
    solved = ", ".join(f"{each:.1%}" for each in scores)
    findings = {"regressed": ": the drop stands", None: ""}
    finding = findings.get(score.status, ": no drop shows")
    return f"{reruns} solved {solved}, so tonight's mean is {fmean([score.value, *scores]):.1%}{finding}"


def _below_base(tonight: RunEntry, nights: Sequence[RunEntry]) -> str:
    first = tonight
    for night in reversed(nights):
        if not night.is_below_base:
            break
        first = night
    since = "" if first is tonight else f", as on every night since {first.run}"
    return f"training made the model clearly worse than its base ({tonight.base_score:.1%}){since}"


def _control(tonight: RunEntry, baseline: Sequence[RunEntry]) -> str:
    """Say whether the base model's score moved too. Its weights never change, so that would be the evaluation."""
    usual = [Observation(night.run, night.base_score or 0.0) for night in baseline]
    value = tonight.base_score or 0.0
    reading = ShiftDetector(score_sensitivity(tonight.tasks), usual).judge_alone(Observation(tonight.run, value))
    meaning = "held, so the change came from training"
    if reading.shift:
        meaning = "moved too, so look at serving and evaluation first"
    return f"The base model's score {meaning}: {value:.1%} against the usual {reading.usual:.1%}"
