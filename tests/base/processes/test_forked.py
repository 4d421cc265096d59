import os
import signal
import subprocess
import zipfile

import psutil
import pytest

from tests.support.capped import DEEP_PICKLE, SLOW_PICKLE, refusal
from tests.support.command import eventually
from trinity_ops.base.errors import OpsError
from trinity_ops.base.processes.forked import MAX_WORKERS, map_forked


@pytest.fixture(params=["analyze", "merge"])
def reading(request, tmp_path):
    """Gives the arguments of a command that reads a pickle, and writes into `tmp_path / "out"`."""

    def arguments(data):
        (tmp_path / "out").mkdir()
        if request.param == "analyze":
            (tmp_path / "dump.pkl").write_bytes(data)
            return ["analyze", tmp_path / "dump.pkl", "--table", tmp_path / "out/table.csv"]
        with zipfile.ZipFile(tmp_path / "model_world_size_1_rank_0.pt", "w") as archive:
            archive.writestr("model/data.pkl", data)
        return ["merge", tmp_path, tmp_path / "out"]

    yield arguments
    assert request.node.originalname.endswith("killed") or not any((tmp_path / "out").iterdir())


def stuck(arguments):
    command = subprocess.Popen(["trinity-ops", *arguments], stderr=subprocess.PIPE, text=True)
    try:
        (reader,) = eventually(psutil.Process(command.pid).children, 10, pause=0.05)
        eventually(lambda: reader.cpu_times().user > 0.1, 10, pause=0.05)
    except BaseException:
        command.kill()
        raise
    return command, reader


@pytest.mark.lengthy
def test_a_slow_pickle_is_refused(reading):
    assert "took over 5 s to read" in refusal(*reading(SLOW_PICKLE), seconds=40)


@pytest.mark.lengthy
@pytest.mark.parametrize("reading", ["analyze"], indirect=True)
def test_a_slow_pickle_keeps_to_the_time_limit(reading):
    assert "past its time limit" in refusal("--time-limit=1.5", *reading(SLOW_PICKLE), seconds=10)


@pytest.mark.lengthy
def test_a_pickle_that_overflows_the_stack_is_named(reading):
    assert "ended with SIGSEGV" in refusal(*reading(DEEP_PICKLE))


def test_ctrl_c_stops_a_slow_pickle(reading):
    command, reader = stuck(reading(SLOW_PICKLE))
    command.send_signal(signal.SIGINT)
    assert (command.communicate(timeout=3)[1].strip(), command.returncode) == ("Error: Interrupted.", 130)
    assert not reader.is_running()


@pytest.mark.parametrize("reading", ["analyze"], indirect=True)
def test_no_reader_is_left_when_the_command_is_killed(reading):
    command, _ = stuck(reading(SLOW_PICKLE))
    command.kill()
    assert command.communicate(timeout=3)[1] == ""  # the pipe closes only when the reader has ended too


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


def test_a_few_workers_give_results_and_messages_in_order(many_cores):
    def work(item, send):
        send(item)
        return item, os.getpid()

    messages = []
    items, workers = zip(*map_forked(work, range(30), "a file", messages.append), strict=True)
    assert list(items) == messages == list(range(30))
    assert len(set(workers) - {os.getpid()}) == MAX_WORKERS


def test_the_first_items_error_is_raised_and_the_other_workers_are_ended(many_cores):
    def work(item, _):
        if item > 2:
            signal.pause()
        if item:
            raise OpsError(f"item {item}")

    with pytest.raises(OpsError, match="item 1"):
        map_forked(work, range(5), "a file")


def test_a_worker_that_runs_out_of_memory_is_an_error(many_cores):
    with pytest.raises(OpsError, match="Reading a file ended with SIGKILL"):
        map_forked(lambda *_: signal.raise_signal(signal.SIGKILL), range(2), "a file")
