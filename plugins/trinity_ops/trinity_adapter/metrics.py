"""Trinity's names for the metrics that we read."""

import math

from trinity_ops.records.training import StepMetrics

PACE_STEPS = 40  # several sync intervals, and few enough to follow replies that grow longer

# The trainer's.
REWARD = "critic/score/mean"  # of a training batch, under any algorithm
POLICY_LOSS, CRITIC_LOSS = "actor/pg_loss", "critic/vf_loss"
GRADIENT_NORM = "actor/grad_norm"
ENTROPY = "actor/entropy_loss"  # the entropy itself, whatever its coefficient
KL = ("actor/kl_loss", "critic/kl", "actor/ppo_kl")  # from the reference model, or else from the rollout's policy
RESPONSE_LENGTH = "response_length/mean"
_LONGEST_RESPONSE = "response_length/max"
_SHARE_OF_LONGEST = "response_length/clip_ratio"  # as long as the batch's longest, which need not be at any limit
TOKENS = "perf/total_num_tokens"
STEP_SECONDS = "time/train_step"
SAVE_SECONDS = "time/save_checkpoint"  # only for a save in the usual course of a step, and not for one after a crash
_BUSY_SECONDS = ("time/read_experience", STEP_SECONDS, "time/sync_weight")

# The explorer's.
MODEL_VERSION = "rollout/model_version"
EXPERIENCES = "experience_pipeline/experience_count"
FILTERED_EXPERIENCES = "experience_pipeline/filtered_count"


def tokens_per_second(trainer: StepMetrics) -> float | None:
    """Return the rate of prompt and reply tokens trained on, counting the waits for rollouts and syncs."""
    steps = _timed_steps(trainer)
    seconds = sum(values.get(name, 0) for values in steps for name in _BUSY_SECONDS)
    tokens = sum(values.get(TOKENS, 0) for values in steps)
    return tokens / seconds if tokens and seconds else None


def last_trained_step(trainer: StepMetrics) -> int:
    return max((step for step, values in trainer.items() if STEP_SECONDS in values), default=0)


def seconds_a_step(trainer: StepMetrics) -> float | None:
    """Return the mean time of the latest steps, with their waits for rollouts, their syncs and their saves."""
    steps = _timed_steps(trainer)[-PACE_STEPS:]
    seconds = sum(values.get(name, 0) for values in steps for name in (*_BUSY_SECONDS, SAVE_SECONDS))
    return seconds / len(steps) if 0 < seconds < math.inf else None


def _timed_steps(trainer: StepMetrics) -> list[dict[str, float]]:
    steps = [values for _, values in sorted(trainer.items()) if STEP_SECONDS in values]
    return steps[1:] or steps  # the first is mostly warm-up


def share_at_length(trainer: StepMetrics, tokens: int | None) -> dict[int, float]:
    """Return, by step, the share of replies that are `tokens` long. A step of longer dialogues does not tell."""
    return {
        step: values[_SHARE_OF_LONGEST] if values[_LONGEST_RESPONSE] == tokens else 0.0
        for step, values in sorted(trainer.items())
        if tokens and _SHARE_OF_LONGEST in values and values.get(_LONGEST_RESPONSE, tokens + 1) <= tokens
    }
