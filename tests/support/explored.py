"""Made-up nights that have training episodes and reference answers."""

import json
import random

from tests.support.nights import finished_run
from trinity_ops.records.episode import read_episodes
from trinity_ops.stages.analyze.analyze import analyze
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.stored_run import StoredRun

HOSTILE = "=cmd|'; DROP TABLE x; -- </pre><img src=x onerror=alert(1)> [red]{{ 7*7 }} \x1b[2J 100%_(\\"
WORDS = "so we try first then add subtract multiply divide which gives too large small close let me check again".split()  # noqa: SIM905


def training_row(step, task, sample, reply, score, row):
    return {
        "eid": {"batch": step, "task": task, "run": sample, "step": 0},
        "info": {"task_index": {"index": row}},
        "metrics": {"score": score, "time/run_execution": 1.5},
        "prompt_text": f"<|im_start|>user\nUsing the numbers {row}, 7 and 3, make {row + 4}. Show your work.<|im_end|>",
        "response_text": reply,
        "response_length": len(reply) // 4,
        "reward": score,
        "recorded": {"turns": 1, "truncated": False},
        "reference": json.dumps({"numbers": [row, 7, 3], "target": row + 4}),
    }


def training_rows(steps=6, tasks=4, samples=3):
    """Each step has the same tasks. A sample is solved if the step has passed twice its number."""
    chance = random.Random(0)
    for step in range(1, steps + 1):
        for task in range(tasks):
            for sample in range(samples):
                is_solved = step > 2 * sample
                thought = HOSTILE if (step, task, sample) == (2, 1, 0) else " ".join(chance.choices(WORDS, k=10 * step))
                reply = f"<think>{thought}</think>\n<answer>{task} + 7 {'-' if is_solved else '+'} 3</answer>"
                yield training_row(step, task, sample, reply, 1.0 if is_solved else 0.1, task)


def publish_explored(store, root, night, origin=None, rows=None, held_out_digest=None, **settings):
    """The trained model's task 7 is disputed."""
    run = finished_run(root, night, **settings)
    with run.folder.training_episodes.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows or training_rows())
    for path in run.folder.evaluation.glob("*.jsonl"):
        episodes = list(read_episodes(path))
        for episode in episodes:
            episode.reference = f"{episode.task} plus one"
            episode.disputed = (path.stem, episode.task) == ("trained", 7)
        path.write_bytes(b"".join(episode.line() for episode in episodes))
    if held_out_digest:
        run.held_out[run.plan.name]["test"].sha256 = held_out_digest
        run.save()
    analyze(str(run.path))
    publish(run, store, origin)
    return StoredRun(store, run.plan.name, run.id)
