import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.command import eventually
from trinity_ops.cluster import leases
from trinity_ops.cluster.leases import GpuLease, live_tickets
from trinity_ops.records.run_folder import RunFolder

pytestmark = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(leases, "POLL_SECONDS", 0.01)


def waiting(run_dir, gpus, cluster=8):
    """Returns an event that is set once the run has its lease."""
    started, tickets = threading.Event(), set(run_dir.parent.glob("leases/0*"))

    def train():
        with GpuLease(run_dir).held(hand_on=True) as lease:
            lease.wait(gpus, lambda: cluster)
        started.set()

    threading.Thread(target=train, daemon=True).start()
    eventually(lambda: set(run_dir.parent.glob("leases/0*")) - tickets, 5)
    return started


def test_a_run_keeps_its_lease_from_training_until_it_serves_and_the_rest_go_in_order(tmp_path):
    first, second, third = (waiting(tmp_path / name, 8) for name in ("z", "y", "x"))
    assert first.wait(5)
    with GpuLease(tmp_path / "z").held(hand_on=True) as merging:
        merging.placed()
    assert not second.wait(0.2)
    GpuLease(tmp_path / "z").release()
    assert second.wait(5) and not third.wait(0.2)
    with pytest.raises(ZeroDivisionError), GpuLease(tmp_path / "y").held(hand_on=True):
        raise ZeroDivisionError
    assert third.wait(5)


def test_a_run_that_fits_beside_another_goes_once_that_has_its_gpus(tmp_path):
    assert waiting(tmp_path / "a", 8, cluster=16).wait(5)
    second = waiting(tmp_path / "b", 8, cluster=16)
    assert not second.wait(0.2)
    GpuLease(tmp_path / "a").placed()
    assert second.wait(5)


def test_a_killed_jobs_ticket_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.6)
    GpuLease(tmp_path / "killed").wait(8, lambda: 8)
    assert waiting(tmp_path / "next", 8).wait(5)


def test_runs_that_ask_at_once_never_overlap(tmp_path):
    holding, most = [], []

    def train(name):
        with GpuLease(tmp_path / name).held(hand_on=False) as lease:
            lease.wait(8, lambda: 8)
            holding.append(name)
            time.sleep(0.01)
            most.append(len(holding))
            holding.remove(name)

    threads = [threading.Thread(target=train, args=(str(number),)) for number in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert most == [1] * 12


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_nodes_wrong_clock_neither_ends_a_lease_nor_prolongs_it(tmp_path, monkeypatch, skew):
    assert waiting(tmp_path / "first", 8).wait(5)
    right = time.time
    monkeypatch.setattr(time, "time", lambda: right() + skew)
    second = waiting(tmp_path / "second", 8)
    assert not second.wait(0.2)
    long_ago = right() - leases.HANDOVER_SECONDS - 1
    os.utime(GpuLease(tmp_path / "first").ticket_file, (long_ago, long_ago))
    assert second.wait(5)


@pytest.mark.parametrize("call", ["open", "replace"])
def test_a_stale_nfs_handle_neither_fails_a_run_nor_lets_it_jump_the_queue(tmp_path, monkeypatch, call):
    assert waiting(tmp_path / "first", 8).wait(5)
    real, calls = getattr(Path, call), []

    def often_stale(path, *arguments, **more):
        if path.is_relative_to(tmp_path):
            calls.append(path)
            if len(calls) % 4 == 1:
                raise OSError(errno.ESTALE, "Stale file handle")
        return real(path, *arguments, **more)

    monkeypatch.setattr(Path, call, often_stale)
    second = waiting(tmp_path / "second", 8)
    assert not second.wait(0.2)
    GpuLease(tmp_path / "first").release()
    assert second.wait(5)


def test_a_ticket_that_cannot_be_written_does_not_fail_finished_work(tmp_path, monkeypatch):
    def fails(*_):
        raise OSError(errno.EIO, "Input/output error")

    with GpuLease(tmp_path / "run").held(hand_on=True) as lease:
        lease.wait(8, lambda: 8)
        monkeypatch.setattr(leases, "write_atomically", fails)
        lease.placed()
    assert GpuLease(tmp_path / "run").ticket_file == lease.ticket_file


WAITS_AS_A_JOB = """
import sys, time
from pathlib import Path
from trinity_ops.cli.invocation import invocation
invocation.begin("train", Path(sys.argv[1]), time_limit=0.8)
with invocation.holding_lease() as lease, lease.off_the_clock():
    time.sleep(1.2)
invocation.answer({})
"""


def test_waiting_counts_for_neither_a_stages_time_nor_its_limit(tmp_path):
    (timings := RunFolder(tmp_path / "run").timings).mkdir(parents=True)
    (timings / "waiting for GPUs").write_text("100")  # by an earlier stage
    subprocess.run([sys.executable, "-c", WAITS_AS_A_JOB, tmp_path / "run"], check=True)
    seconds = RunFolder(tmp_path / "run").stage_seconds()
    assert seconds["train"] < 0.8 and seconds["waiting for GPUs"] > 101


def test_a_waiting_trial_gives_way_to_a_night_and_to_no_other_run(tmp_path, monkeypatch):
    monkeypatch.setattr("trinity_ops.cluster.leases.POLL_SECONDS", 0.01)
    holder, order = GpuLease(tmp_path / "holder"), []
    holder.wait(8, lambda: 8)
    holder.placed()

    def run(purpose):
        lease = GpuLease(tmp_path / purpose)
        lease.purpose = purpose
        with lease.held(hand_on=False):
            lease.wait(8, lambda: 8)
            order.append(purpose)

    def queued():
        return [ticket["run"] for ticket in live_tickets(tmp_path / "leases").values()]

    with ThreadPoolExecutor() as pool:
        for purpose, queue in (
            ("experiment", ["experiment"]),
            ("manual", ["experiment", "manual"]),
            ("nightly", ["manual", "nightly", "experiment"]),
        ):
            pool.submit(run, purpose)
            try:
                eventually(lambda queue=queue: queued()[1:] == queue, 5, pause=0.01)
            except AssertionError:
                holder.release()
                raise
        holder.release()
    assert order == ["manual", "nightly", "experiment"]


def test_a_merge_keeps_the_servers_ticket_fresh_and_its_failure_does_not_release_it(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.6)
    server = GpuLease(tmp_path / "run")
    server.wait(8, lambda: 8)
    with pytest.raises(ZeroDivisionError), GpuLease(tmp_path / "run").kept_fresh():
        server.placed()
        time.sleep(1)
        raise ZeroDivisionError
    assert [ticket["placed"] for ticket in live_tickets(tmp_path / "leases").values()] == [True]
