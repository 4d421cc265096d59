"""Say in plain words what went wrong inside training, and at which step."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import Any

from trinity_ops.records.analysis import Groups, Step
from trinity_ops.records.summary import Results
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.records.verdict import Diagnosis, DiagnosisKind
from trinity_ops.trinity_adapter import metrics as names

Curve = dict[int, float]

FLAT_SHARE = 0.9  # of the groups from some step on
ENTROPY_LEFT = 0.1  # of what it was at the start
BLOW_UP_FACTOR = 10  # over the largest value at the start
LARGE_KL = 1.0  # in nats a token. KL starts at zero, so a ratio alone says nothing
LARGE_GRADIENT = 1.0
CUT_OFF_SHARE = 0.3
REWARD_RISE = 0.1


def diagnose(results: Results, metrics: TrainingMetrics, held_out_replies: Iterable[str] = ()) -> list[Diagnosis]:
    """Return what was found, earliest first. `held_out_replies` are the trained model's."""
    trend = results.analysis["training"].trend if "training" in results.analysis else []
    stopped = _no_reward_spread({step.step: step.groups for step in trend if step.groups})
    if stopped:
        stopped.text += _what_was_learnt([step for step in trend if step.step >= stopped.step], held_out_replies)
    hacking = _reward_hacking(metrics.curve(names.REWARD), results)
    return _in_order([stopped, *_from_metrics(metrics, results.settings), hacking])


def diagnose_so_far(metrics: TrainingMetrics, settings: dict[str, Any], groups: dict[int, Groups]) -> list[Diagnosis]:
    """Return what shows while training runs, which is all that needs no held-out score. `groups` are by step."""
    return _in_order([_no_reward_spread(groups), *_from_metrics(metrics, settings)])


def _in_order(found: Iterable[Diagnosis | None]) -> list[Diagnosis]:
    return sorted(filter(None, found), key=lambda diagnosis: diagnosis.step)


def _from_metrics(metrics: TrainingMetrics, settings: dict[str, Any]) -> list[Diagnosis | None]:
    kl = next((curve for name in names.KL if (curve := metrics.curve(name))), {})
    return [
        _entropy_collapse(metrics.curve(names.ENTROPY)),
        _blow_up("KL blow-up", "The KL divergence", kl, LARGE_KL),
        _blow_up("gradient blow-up", "The gradient norm", metrics.curve(names.GRADIENT_NORM), LARGE_GRADIENT),
        _length_limit(metrics, settings),
    ]


def _no_reward_spread(by_step: dict[int, Groups]) -> Diagnosis | None:
    onset, flat, count = None, 0, 0
    for from_the_end, (step, groups) in enumerate(reversed(by_step.items()), start=1):
        flat, count = flat + groups.no_reward_spread, count + groups.count
        lasts = from_the_end >= min(2, len(by_step))  # one such step at the end is chance
        if lasts and groups.no_reward_spread == groups.count and flat >= FLAT_SHARE * count:
            onset = step, flat, count
    if not onset:
        return None
    first, flat, count = onset
    text = (
        f"Learning stopped at step {first}: from then on, {flat:,} of {count:,} groups had no reward spread, so no "
        "reply was preferred to another."
    )
    return Diagnosis(kind="no reward spread", step=first, text=text)


def _what_was_learnt(since_it_stopped: Sequence[Step], replies: Iterable[str]) -> str:
    solved = fmean(step.solved for step in since_it_stopped)
    text = f" {solved:.0%} of those episodes were solved."
    if solved < FLAT_SHARE and (form := _common_form(replies)):
        text += f" Nearly every held-out reply has the form {form!r}, with N for each number."
    return text


def _common_form(replies: Iterable[str]) -> str | None:
    """Return the opening that nearly all replies share but for their numbers, if it is most of a usual reply."""
    forms = [re.sub(r"\d+", "N", reply[:400]) for reply in replies]
    usual_length = int(median(map(len, forms))) if forms else 0
    for length in range(min(usual_length, 200), usual_length * 2 // 3, -1):
        ((opening, count),) = Counter(form[:length] for form in forms).most_common(1)
        if count >= 0.95 * len(forms):
            return opening.strip()
    return None


def _entropy_collapse(entropy: Curve) -> Diagnosis | None:
    if not entropy:
        return None
    start = fmean(_first_tenth(entropy))
    step = _from_when_on({step: value < ENTROPY_LEFT * start for step, value in entropy.items()})
    if step is None:
        return None
    end = fmean(_last_tenth(entropy))
    text = f"Entropy collapsed at step {step}: it fell from {start:.3g} to {end:.3g}, so the model hardly explores."
    return Diagnosis(kind="entropy collapse", step=step, text=text)


def _blow_up(kind: DiagnosisKind, subject: str, curve: Curve, large: float) -> Diagnosis | None:
    values = [abs(value) for value in curve.values()]
    warm_up = max(3, len(values) // 10)
    for index, (step, value) in enumerate(zip(curve, values, strict=True)):
        if not math.isfinite(value):
            return Diagnosis(kind=kind, step=step, text=f"{subject} blew up at step {step}: it was {value}.")
        start = max(values[: min(index, warm_up)], default=math.inf)
        if index >= 3 and value > max(large, BLOW_UP_FACTOR * start):
            text = f"{subject} blew up at step {step}: {value:.3g}, against at most {start:.3g} at the start."
            return Diagnosis(kind=kind, step=step, text=text)
    return None


def _length_limit(metrics: TrainingMetrics, settings: dict[str, Any]) -> Diagnosis | None:
    limit = settings.get("buffer.explorer_input.taskset.rollout_args.max_tokens") or settings.get(
        "model.max_response_tokens"
    )
    cut_off = names.share_at_length(metrics.trainer, limit)
    step = _from_when_on({step: share >= CUT_OFF_SHARE for step, share in cut_off.items()})
    if step is None:
        return None
    end = fmean(_last_tenth(cut_off))
    if step == min(cut_off):
        text = f"Replies ran into the limit of {limit:,} tokens from step {step} on: {end:.0%} of them at the end."
    else:
        start = fmean(_first_tenth(cut_off))
        text = f"Replies grew into the limit of {limit:,} tokens at step {step}: from {start:.0%} of them to {end:.0%}."
    return Diagnosis(kind="length limit", step=step, text=text)


def _reward_hacking(reward: Curve, results: Results) -> Diagnosis | None:
    change = results.trained.scores.change if results.trained else None
    if not (results.settings.get("success.verifier") and change and len(reward) >= 6):
        return None
    start, end = fmean(_first_tenth(reward)), fmean(_last_tenth(reward))
    rise, gain = end - start, change.solved
    # The held-out tasks must rule out a gain in step with the reward's, or a small test set would always say so.
    if not (rise >= REWARD_RISE and (gain.low or 0) <= 0 and (gain.high or 0) < rise / 2):
        return None
    step = next(step for step, value in reward.items() if value >= start + rise / 2)
    text = (
        f"The training reward rose from {start:.2f} to {end:.2f}, passing halfway at step {step}, but the verifier's "
        f"score changed by {gain.text('+.1%')}. The model may have learnt the format, or to game the reward."
    )
    return Diagnosis(kind="reward hacking", step=step, text=text)


def _from_when_on(holds: dict[int, bool]) -> int | None:
    """Return the earliest step from which something holds on nine steps in ten, for at least two steps."""
    onset, count = None, 0
    for from_the_end, step in enumerate(reversed(holds), start=1):
        count += holds[step]
        if holds[step] and from_the_end >= min(2, len(holds)) and count >= 0.9 * from_the_end:
            onset = step
    return onset


def _first_tenth(curve: Curve) -> list[float]:
    return list(curve.values())[: math.ceil(len(curve) / 10)]


def _last_tenth(curve: Curve) -> list[float]:
    return list(curve.values())[-math.ceil(len(curve) / 10) :]
