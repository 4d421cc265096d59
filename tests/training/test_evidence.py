import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trinity.utils.monitor import Monitor

from tests.support.plans import countdown
from trinity_ops.errors import OpsError
from trinity_ops.training.evidence import check_training
from trinity_ops.training.metrics import parse_step
from trinity_ops.training.watch import TrainingWatch

PLAN = countdown(total_steps=30)  # it syncs every 10 steps
BATCH = 96 * 5


def healthy(steps=30, batches=30, experiences=BATCH):
    rollouts = {"experience_pipeline/experience_count": experiences}
    return {
        "rows": 30 * 96,
        "trainer": {step: {"actor/grad_norm": 1.0} for step in range(1, steps + 1)},
        "explorer": {n: rollouts | {"rollout/model_version": (n - 1) // 10 * 10} for n in range(1, batches + 1)},
        "episodes": batches * BATCH - 5,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trainer": {}}, "ended after 0 of 30 steps"),
        (healthy(steps=29), "ended after 29 of 30 steps"),
        (healthy(steps=10, batches=10), "ended after 10 of 30 steps"),
        ({"trainer": {step: {"actor/grad_norm": math.nan} for step in range(1, 31)}}, "NaN or infinite in 30 of 30"),
        ({"explorer": {}}, "no rollouts"),
        ({"explorer": {30: {"rollout/model_version": 10}}}, "weights of step 10, not 20 or later"),
        ({"episodes": 15 * BATCH}, "7200 of 14400 rollouts failed"),
    ],
)
def test_training_needs_each_piece_of_evidence(change, message):
    assert check_training(PLAN, **healthy()) == 30
    with pytest.raises(OpsError, match=message):
        check_training(PLAN, **healthy() | change)


def test_a_few_lost_rollouts_may_cost_the_last_step():
    assert check_training(PLAN, **healthy(steps=29, experiences=BATCH - 1)) == 29


def test_an_epoch_of_step_wise_episodes_must_be_trained_on_in_full():
    plan = countdown(overrides={"buffer.total_epochs": 1})
    assert check_training(plan, **healthy(steps=90, experiences=3 * BATCH)) == 90
    with pytest.raises(OpsError, match="after 30 of 90"):
        check_training(plan, **healthy(steps=30, experiences=3 * BATCH))


@given(
    st.integers(0, 10**6),
    st.dictionaries(st.from_regex(r"[a-z/_@]{1,12}", fullmatch=True), st.floats() | st.integers(-9, 9)),
)
def test_metrics_are_read_as_trinity_prints_them(step, metrics):
    line = f"INFO 01-02 08:51:03 [monitor.py:113] {Monitor.format_data_str(None, metrics, step)}"
    assert parse_step(line) == (step, pytest.approx(metrics, rel=1e-5, nan_ok=True))


def trainer_says(watch, *messages):
    for message in messages:
        watch.read(f"(Trainer pid=7) ERROR 01-02 08:51:03 [trainer.py:171] {message}")


def test_a_crash_is_noticed_with_its_first_cause():
    watch = TrainingWatch(steps=5)
    trainer_says(watch, "ImportError: harmless, at start-up", "Training at step 2 finished.", "Error in Trainer:")
    trainer_says(
        watch,
        "ray.exceptions.RayTaskError(ValueError): ray::Worker",
        "    raise ValueError(why)",
        "ValueError: bad loss",
    )
    assert (watch.fault, watch.cause()) == ("Error in Trainer, after 2 of 5 steps", "ValueError: bad loss")


def test_a_failed_weight_sync_counts_only_before_the_last_step():
    early, late = TrainingWatch(steps=5), TrainingWatch(steps=4)
    for watch in (early, late):
        trainer_says(watch, "Training at step 4 finished.", "NCCL weight sync failed (Explorer may have exited)")
    assert early.fault and not late.fault


def test_a_trinity_that_never_starts_is_not_waited_for(monkeypatch):
    watch = TrainingWatch(steps=5)
    trainer_says(watch, "Trainer is ready.")
    monkeypatch.setattr("trinity_ops.training.watch.START_SECONDS", 0)
    watch.tick()
    assert "Trinity's Explorer did not start" in watch.fault


@pytest.mark.parametrize(
    ("counts", "fault"),
    [
        ({}, "Every rollout of step 3 failed"),
        ({"experience": 0, "filtered": 0}, "Every rollout of step 3 failed"),
        ({"experience": 0, "filtered": 31}, None),
        ({"experience": 31}, None),
    ],
)
def test_a_step_without_experiences_is_a_fault_unless_they_were_filtered_out(counts, fault):
    watch = TrainingWatch(steps=5)
    metrics = {"rollout/model_version": 2} | {f"experience_pipeline/{kind}_count": n for kind, n in counts.items()}
    watch.read(f"[monitor.py:113] Step 3: {metrics}")
    watch.read("ERROR 01-02 08:51:03 [workflow_runner.py:428] WorkflowRunner run task error: no judge")
    watch.tick()
    assert watch.fault == fault
