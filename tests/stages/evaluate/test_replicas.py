"""Evaluation on several scripted replicas."""

import statistics
import threading
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import eventually
from tests.support.plans import countdown
from tests.support.replicas import always_adds, evaluate_on, evaluate_through_ray, save_weights, with_capacity
from tests.support.scripted_server import scripted_replica
from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.models import weights_digest
from trinity_ops.cli.embedded.ray_nodes import ray_head
from trinity_ops.records.episode import read_episodes
from trinity_ops.stages.evaluate.backlog import Backlog
from trinity_ops.stages.evaluate.replica import Item
from trinity_ops.stages.evaluate.schedule import Schedule
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve import queue_gauge
from trinity_ops.stages.serve.swap import WeightSwapper


@pytest.fixture
def start():
    """Start a replica for each reply. None answers before all are asked, so that a busy machine leaves none out."""

    def start_all(*replies):
        servers, all_asked = [], threading.Event()

        def answer(reply, request, server):
            if all(each.chats for each in servers):
                all_asked.set()
            all_asked.wait(120)
            return reply(request, server)

        servers += [stack.enter_context(scripted_replica(partial(answer, reply))) for reply in replies]
        stack.callback(all_asked.set)
        return servers

    with ExitStack() as stack:
        yield start_all


def slowly(request, server):
    time.sleep(0.03)
    return always_adds(request, server)


def names_its_weights(request, server):
    return f"{slowly(request, server)} </answer> {server.loaded}"


def assert_each_episode_once_from_its_weights(out, weights, tasks=40):
    for label, folder in weights.items():
        episodes = list(read_episodes(out / f"{label}.jsonl"))
        assert sorted(each.task for each in episodes) == list(range(tasks))
        assert {(each.messages[-1]["content"].split()[-1], each.weights) for each in episodes} == {
            (label, weights_digest(folder))
        }


@pytest.mark.lengthy
def test_replicas_share_the_episodes_and_give_the_scores_of_one(start, tmp_path):
    weights, servers = save_weights(tmp_path, ("base", "trained")), start(*[names_its_weights] * 4)
    servers[1].loaded = "base"  # as the pipeline starts them
    several = evaluate_on(servers, tmp_path / "several", weights)
    assert all(server.chats for server in servers) and sum(len(server.chats) for server in servers) == 80
    assert_each_episode_once_from_its_weights(tmp_path / "several", weights)
    one = evaluate_on(servers[:1], tmp_path / "one", weights)
    assert (several.models, several.replicas, one.replicas) == (one.models, 4, 1)


@pytest.mark.lengthy
def test_every_replicas_queue_is_full_at_once(start, tmp_path):
    together = threading.Barrier(3 * 5, timeout=20)

    def reply(request, server):
        if len(server.chats) <= 5:
            together.wait()
        return always_adds(request, server)

    assert evaluate_on(start(*[reply] * 3), tmp_path, concurrency=5).last.errors == 0


@pytest.mark.lengthy
def test_a_slow_replica_is_given_no_more_than_it_can_work_on(start, tmp_path, monkeypatch):
    monkeypatch.setattr(queue_gauge, "READ_EVERY_SECONDS", 0.05)
    queues = []

    def slow(request):
        queues.append(len(small.queue))
        return 0.04

    small, large = start(with_capacity(2, slow), with_capacity(8, lambda _: 0.04))
    assert evaluate_on([small, large], tmp_path, concurrency=40, eval_limit=100, eval_samples=6).last.episodes == 600
    # After its first 40, and before the end.
    assert statistics.median(queues[45:-15]) <= 16


@pytest.mark.lengthy
def test_many_checkpoints_are_loaded_about_once_each(start, tmp_path):
    weights = save_weights(tmp_path, [f"step_{'1' * digits}" for digits in range(1, 25)])
    servers = start(*[names_its_weights] * 3)
    scores = evaluate_on(servers, tmp_path / "out", weights, eval_limit=8)
    assert list(scores.models) == list(weights)
    assert_each_episode_once_from_its_weights(tmp_path / "out", weights, tasks=8)
    assert all(server.swaps for server in servers) and sum(server.swaps for server in servers) <= 24 + 8


@pytest.mark.lengthy
def test_one_replica_that_ignores_swaps_is_caught_before_it_answers(start, tmp_path):
    sound, stuck = start(slowly, slowly)
    stuck.swaps_take = False
    with pytest.raises(OpsError, match="swap did not take"):
        evaluate_on([sound, stuck], tmp_path / "out", save_weights(tmp_path, ("base", "trained")))
    assert stuck.chats == []


@pytest.mark.lengthy
def test_nodes_that_see_different_files_are_refused(start, tmp_path, monkeypatch):
    monkeypatch.setattr(WeightSwapper, "digest", lambda swapper, label: str(id(swapper)))
    with pytest.raises(OpsError, match="Two nodes see different files as the trained weights"):
        evaluate_on(start(slowly, slowly), tmp_path / "out", save_weights(tmp_path, ["trained"]))


def dies_after(count, *, for_good):
    def reply(request, server):
        with lock:
            if len(server.chats) > count and not died:
                died.append(True)
                server.name, server.loaded = f"{server.name}-1", "base"
                if for_good:
                    server.beacon.close()
            is_cut_off = request["model"] != server.name
            answer = f"{always_adds(request, server)} </answer> {server.loaded}"
        time.sleep(0.03)
        return 500 if is_cut_off else answer

    lock, died = threading.Lock(), []
    return reply


@pytest.mark.lengthy
@pytest.mark.parametrize("for_good", [False, True])
def test_a_lost_replica_costs_only_its_unfinished_episodes(start, tmp_path, for_good):
    weights = save_weights(tmp_path, ("base", "trained"))

    def leaves_work_for_its_return(request, server):
        eventually(lambda: for_good or len(servers[0].chats) > 10 + 4, 60, pause=0.01)
        return names_its_weights(request, server)

    servers = start(dies_after(10, for_good=for_good), leaves_work_for_its_return)
    scores = evaluate_on(servers, tmp_path / "out", weights)
    assert [model.overall.errors for model in scores.models.values()] == [0, 0]
    assert_each_episode_once_from_its_weights(tmp_path / "out", weights)
    assert 80 < sum(len(server.chats) for server in servers) <= 80 + 4
    assert (len(servers[0].chats) <= 10 + 4) == for_good


@pytest.mark.lengthy
def test_after_every_replica_is_lost_a_retry_runs_only_what_is_missing(start, tmp_path):
    weights = save_weights(tmp_path, ("base", "trained"))
    with pytest.raises(Transient, match="is gone"):
        evaluate_on(start(*(dies_after(10, for_good=True) for _ in range(2))), tmp_path / "out", weights)
    (fresh,) = start(names_its_weights)
    assert evaluate_on([fresh], tmp_path / "out", weights).resumed and 60 <= len(fresh.chats) < 80
    assert_each_episode_once_from_its_weights(tmp_path / "out", weights)


@pytest.mark.lengthy
def test_a_workflow_that_hangs_ends_the_stage(start, tmp_path, monkeypatch):
    monkeypatch.setattr(WorkflowSuite, "stall_hours", 1e-4)
    released = threading.Event()
    with pytest.raises(OpsError, match="No episode has ended"):
        evaluate_on(start(lambda *_: str(released.wait(30))), tmp_path)
    released.set()


@pytest.mark.stack
def test_rays_actors_run_the_episodes_and_one_that_dies_is_replaced(start, tmp_path):
    def kills_an_actor(request, server):
        if len(server.chats) >= 6 and first.acquire(blocking=False):
            everything = psutil.Process(head.child.process.pid).children(recursive=True)
            victim = next(each for each in everything if "_ReplicaActor" in " ".join(each.cmdline()))
            orphans.extend(victim.children(recursive=True))
            victim.kill()
        return names_its_weights(request, server)

    weights, orphans, first = save_weights(tmp_path, ("base", "trained")), [], threading.Lock()
    plan = countdown(profile="cpu", eval_limit=40)
    plan.evaluation.workers = "processes"
    with ray_head(tmp_path / "ray.log", logical_gpus=0) as head:
        servers = start(kills_an_actor, names_its_weights)
        flags = [f"--weights={label}={folder}" for label, folder in weights.items()]
        done = evaluate_through_ray(head, servers, plan, f"--out={tmp_path}/out", "--concurrency=2", *flags)
        assert done.returncode == 0 and "the process that ran its episodes died" in done.stderr, done.stderr
        assert orphans
        eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in orphans), 10)
    assert_each_episode_once_from_its_weights(tmp_path / "out", weights)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 5), st.integers(1, 8), st.randoms())
def test_whatever_is_lost_the_schedule_ends_each_item_and_backlog_once(sizes, replicas, concurrency, random):
    backlogs = [Backlog(str(number), [], None, None) for number in range(len(sizes))]
    for backlog, size in zip(backlogs, sizes, strict=True):
        backlog.open(None)
        backlog.waiting.extend(Item(backlog.label, ("set", task, 0)) for task in range(size))
    schedule, ended, finished = Schedule(backlogs), Counter(), []
    holding = dict.fromkeys(range(replicas))
    losses = 5
    while len(finished) < len(backlogs):
        replica = random.choice([n for n in holding if holding[n] or any(each.waiting for each in backlogs)])
        if not holding[replica]:
            holding[replica] = schedule.assign(), []
            schedule.note_loaded(holding[replica][0])
        backlog, running = holding[replica]
        running += schedule.take(backlog, len(running), concurrency)
        assert len(running) <= concurrency
        is_lost = losses and random.random() < 0.1
        losses -= is_lost
        if running and not is_lost:
            ended[running.pop()] += 1
            schedule.note_ended(backlog, 1)
        else:
            finished += [backlog] * schedule.leave(backlog, running, had_loaded=True)
            holding[replica] = None
    assert (len(ended), set(ended.values()), set(finished)) == (sum(sizes), {1}, set(backlogs))
