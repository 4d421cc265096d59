from tests.support.trinity_logs import recorded
from trinity_ops.trinity_adapter import events


def from_text(log):
    return [each for each in recorded(log) if not isinstance(each, str | events.MetricsLogged)]


def test_a_run_that_finished():
    found = from_text("finished")
    assert found[:2] == [events.Ready("Trainer"), events.Ready("Explorer")]
    assert [each.step for each in found if isinstance(each, events.StepTrained)] == list(range(1, 9))
    assert {events.SavingCheckpoint(8), events.TasksExhausted()} <= set(found)
    assert not any(isinstance(each, events.Crashed | events.RolloutFailed) for each in found)


def test_a_loss_that_raises():
    found = from_text("loss_raises")
    assert found.index(events.StepTrained(1)) < found.index(events.Crashed("Error in Trainer"))
    assert events.StepTrained(2) not in found


def test_rollouts_that_raise():
    assert events.RolloutFailed() in from_text("rollouts_raise")


def test_a_release_that_never_says_it_is_ready_shows_it_by_starting_work():
    assert events.parse_line("INFO [trainer.py:82] Sample data for step 1 started.") == events.Ready("Trainer")
    assert events.parse_line("INFO [explorer.py:238] Explore step 1 started.") == events.Ready("Explorer")
