import logging
from types import SimpleNamespace

import pytest

from tests.support.trinity_logs import recorded
from trinity_ops.stages.train.watch import TrainingWatch
from trinity_ops.trinity_adapter import events


def watching(news, steps=5, **settings):
    watch = TrainingWatch(steps, **settings)
    for each in news:
        watch.observe(each)
        if watch.fault is None:
            watch.tick()
    return watch


def test_a_recorded_run_that_finished_tells_each_step_once(caplog):
    with caplog.at_level(logging.INFO):
        watch = watching(recorded("finished"), steps=8)
    assert watch.fault is None and watch.is_ready
    said = [message.partition(":")[0] for message in caplog.messages if message.startswith("step")]
    assert said == [f"step {step}/8" for step in range(1, 9)]


def test_a_resumed_run_does_not_tell_its_earlier_steps_again(caplog):
    with caplog.at_level(logging.INFO):
        watching(recorded("finished"), steps=8, start=6)
    assert [message[:8] for message in caplog.messages if message.startswith("step")] == ["step 7/8", "step 8/8"]


@pytest.mark.parametrize(
    ("log", "fault", "cause"),
    [
        ("loss_raises", "Error in Trainer, after 1 of 5 steps", "FloatingPointError: the loss blew up"),
        ("rollouts_raise", "Every rollout of step 1 failed", "LookupError: the judge is away"),
    ],
)
def test_a_recorded_crash_is_noticed_with_its_cause_and_not_retried(log, fault, cause):
    watch = watching(recorded(log))
    assert (watch.fault, watch.cause(), watch.is_retryable()) == (fault, cause, False)


def test_errors_before_the_last_good_step_are_no_cause():
    news = ["ImportError: harmless", events.StepTrained(2), events.Crashed("Error in Trainer"), "ValueError: bad loss"]
    assert watching(news).cause() == "ValueError: bad loss"


def test_a_failed_weight_sync_counts_only_before_the_last_step():
    line = "ERROR 01-02 08:51:03 [trainer.py:171] NCCL weight sync failed (Explorer may have exited)"
    news = [events.StepTrained(4), events.parse_line(line)]
    assert watching(news, steps=5).fault and not watching(news, steps=4).fault


def test_an_explorer_that_steps_on_does_not_hide_a_hung_trainer(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("trinity_ops.stages.train.watch.time", clock)
    watch = watching([events.Ready("Trainer"), events.Ready("Explorer"), events.StepTrained(2)], stall_seconds=3600)
    for step in range(1, 5):
        clock.monotonic = lambda step=step: 1200 * step
        watch.observe(events.parse_line(f"INFO 01-02 08:51:03 [explorer.py:220] Explore step {step + 2} started."))
        watch.tick()
    assert watch.fault == "Training stalled: nothing for 60 minutes after step 2" and watch.is_retryable()


def test_a_trinity_that_never_starts_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("trinity_ops.stages.train.watch.START_SECONDS", 0)
    watch = watching([events.Ready("Trainer")])
    assert "Trinity's Explorer did not start" in watch.fault and watch.is_retryable()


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
    metrics = {"rollout/model_version": 2} | {f"experience_pipeline/{kind}_count": n for kind, n in counts.items()}
    assert watching([events.MetricsLogged("explorer", 3, metrics), events.RolloutFailed()]).fault == fault


@pytest.mark.parametrize(
    ("cause", "passes"),
    [
        ("ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.", True),
        ("ray.exceptions.ActorDiedError: The actor died because of an error raised in its creation task", False),
        ("TimeoutError: Timeout waiting for batch 45.", True),
        ("TimeoutError: Read incomplete batch (0/768), please check your workflow.", True),
        ("ERROR [scheduler.py:169] Timeout (92.5 s) when running task of batch 3 at runner 0 at attempt 1", True),
        ("FloatingPointError: the loss blew up", False),
    ],
)
def test_only_a_failure_of_the_infrastructure_is_retried(cause, passes):
    watch = watching([events.parse_line("ERROR [launcher.py:1] Explorer or Trainer failed:"), cause])
    assert watch.fault and watch.is_retryable() == passes
