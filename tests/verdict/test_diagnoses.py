import math
import random

import pytest

from tests.support.nights import finished_run
from tests.support.trinity_logs import recorded
from trinity_ops.records.analysis import Groups, Step
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.stages.publish.summarize import gather_results
from trinity_ops.trinity_adapter.events import MetricsLogged
from trinity_ops.verdict.diagnoses import diagnose


def with_groups(results, flat_by_step, count):
    trend = [
        Step(step=step, episodes=8 * count, solved=0.5, reward=0.55, groups=Groups(count=count, no_reward_spread=flat))
        for step, flat in enumerate(flat_by_step, start=1)
    ]
    results.analysis["training"] = results.analysis["trained"].model_copy(update={"trend": trend})
    return results


def healthy(step, chance):
    return {
        "critic/score/mean": 0.2 + 0.003 * step + chance.gauss(0, 0.03),
        "actor/entropy_loss": 1.2 - 0.008 * step,
        "actor/kl_loss": 0.002 * step,
        "actor/grad_norm": math.exp(chance.gauss(0, 0.5)),
        "response_length/max": 1024 if step % 2 else 700,
        "response_length/clip_ratio": 0.02 if step % 2 else 0.9,  # of the batch's longest, which is not the limit
    }


@pytest.fixture
def diagnoses(tmp_path):
    def of_run(from_step=101, change=None, **run):
        chance = random.Random(0)
        trainer = {step: healthy(step, chance) | (change if step >= from_step else {}) for step in range(1, 101)}
        results = with_groups(
            gather_results(finished_run(tmp_path, 0, tasks=400, **{"base": 80, "solved": 200} | run)), [40] * 100, 96
        )
        return diagnose(results, TrainingMetrics(trainer))

    return of_run


def test_a_healthy_run_has_none(diagnoses):
    assert diagnoses() == []


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"actor/entropy_loss": 0.01}, "Entropy collapsed at step 60: it fell from 1.16 to 0.01"),
        ({"actor/kl_loss": 7.0}, "The KL divergence blew up at step 60: 7,"),
        ({"actor/grad_norm": 900.0}, "The gradient norm blew up at step 60: 900,"),
        ({"actor/grad_norm": math.nan}, "The gradient norm blew up at step 60: it was nan"),
        ({"response_length/max": 1024, "response_length/clip_ratio": 0.6}, "Replies grew into the limit of 1,024"),
    ],
)
def test_each_is_told_with_its_step(diagnoses, change, text):
    (found,) = diagnoses(60, change)
    assert found.step == 60 and found.text.startswith(text)


def test_a_reward_that_rises_without_the_verifier(diagnoses):
    (found,) = diagnoses(solved=81)
    assert found.kind == "reward hacking" and 30 < found.step < 60 and "score changed by +0.2%" in found.text


def test_the_recorded_countdown_run_stops_learning_at_step_5(tmp_path):
    logged = (each for each in recorded("finished") if isinstance(each, MetricsLogged) and each.role == "trainer")
    metrics = TrainingMetrics({each.step: each.values for each in logged})
    run = finished_run(tmp_path, 0, profile="cpu", overrides={"model.max_response_tokens": 8})  # as it was recorded
    results = with_groups(gather_results(run), [0, 0, 0, 3, 4, 4, 3, 4], 4)
    replies = [f"<answer> {n} + 1 = {n + 1 if n % 3 else ''}" for n in range(100)]
    cut_off, stopped = diagnose(results, metrics, replies)
    assert cut_off.text.startswith("Replies ran into the limit of 8 tokens from step 1 on")
    assert stopped.text.startswith("Learning stopped at step 5: from then on, 15 of 16 groups had no reward spread")
    assert "has the form '<answer> N + N ='" in stopped.text
