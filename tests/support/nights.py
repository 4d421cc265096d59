"""Made-up nights, published through the real code from a run folder on."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.plans import plan_for
from trinity_ops.base.files import write_atomically
from trinity_ops.base.models import weights_digest
from trinity_ops.base.provenance import Package
from trinity_ops.config.run_plan import plan_training
from trinity_ops.config.server_settings import ServerSettings
from trinity_ops.records.analysis import ANALYSES
from trinity_ops.records.episode import Episode
from trinity_ops.records.run import Run, TrainingInputs, Weights
from trinity_ops.records.run_folder import make_run_id
from trinity_ops.records.scores import ModelScores, Sampling, Scores, ServingSpeed
from trinity_ops.records.taskset import Taskset
from trinity_ops.records.training import TrainingResult
from trinity_ops.stages.analyze.analyze import analyze_dumps
from trinity_ops.stages.publish.publish import publish
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.trinity_adapter import config_file
from trinity_ops.verdict import statistics

FIRST_NIGHT = datetime(2026, 12, 1, 1, tzinfo=UTC)
SCRIPT = "<script>alert(1)</script>"


def run_id(night, benchmark="countdown"):
    return make_run_id(FIRST_NIGHT + timedelta(days=night), f"{benchmark}{night}")


def episodes(solved, tasks, weights):
    """The first `solved` tasks are solved."""
    for task in range(tasks):
        reply = f"<answer> {task} {'+' if task < solved else '-'} 1 </answer>"
        messages = [
            {"role": "user", "content": f"Make {task + 1} from {task} and 1. {SCRIPT}"},
            {"role": "assistant", "content": reply},
        ]
        outcome = {"success": task < solved, "reward": 1 if task < solved else 0.1, "turns": 1, "messages": messages}
        yield Episode(taskset="test", task=task, truncated=False, well_formed=True, weights=weights, **outcome)


def finished_run(
    root,
    night,
    solved=50,
    base=20,
    tasks=100,
    speed=1000,
    verl="0.8.0",
    benchmark="countdown",
    purpose="nightly",
    hardware=None,
    **options,
):
    """A run folder that is ready to be published."""
    plan = plan_for(benchmark, **options)
    if "site" not in options:  # made-up scores are not held to the published curves
        plan.checks = []
    run_plan = plan_training(plan, purpose)
    run = Run(
        path=Path(root, run_id(night, benchmark)),
        id=run_id(night, benchmark),
        plan=run_plan,
        training=TrainingInputs(steps=40, tasks=Taskset(rows=1000, sha256="cd" * 32)),
        server=ServerSettings.of(run_plan),
    )
    return finish(run, solved, base, tasks, speed, verl, random.Random(night), hardware)


def finish(run, solved=50, base=20, tasks=100, speed=1000, verl="0.8.0", chance=None, hardware=None):
    """Fill a configured run's folder as its stages would."""
    plan, folder, chance = run.plan.training, run.folder, chance or random.Random(run.id)
    run.weights = {"base": Weights(folder="/models/base"), "trained": Weights(folder="model")}
    run.held_out = {run.plan.name: {"test": Taskset(rows=tasks, sha256="ab" * 32)}}
    run.save()
    write_atomically(folder.trinity_log, "a log\n")
    config_file.write(run, "namespace")
    header = json.dumps({"w": {"dtype": "U8", "shape": [3_000], "data_offsets": [0, 3_000]}}).encode()
    folder.model.mkdir(exist_ok=True)
    (folder.model / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + chance.randbytes(3_000)
    )
    for name in ("config.json", "tokenizer.json"):
        (folder.model / name).write_text("{}")
    for stage, seconds in {"configure": 21, "train": 9400, "merge": 4, "serve": 43, "evaluate": 310}.items():
        write_atomically(folder.timings / stage, str(seconds))

    rewards = {
        step: (base + (solved - base) * (1 - 0.9**step)) / tasks + chance.gauss(0, 0.02) for step in range(1, 41)
    }
    trainer = {
        step: {"critic/score/mean": mean, "actor/pg_loss": chance.gauss(0, 0.01)} for step, mean in rewards.items()
    }
    write_atomically(folder.training_metrics, json.dumps({"trainer": trainer}))
    packages = {"verl": Package(version=verl)}
    trained = {"steps": 40, "episodes": 0, "tokens_per_second": speed, "resumed": False, "packages": packages}
    trained["lists_all_packages"] = True
    write_atomically(
        folder.training_result, TrainingResult(checkpoint="c", hardware=hardware or {}, **trained).model_dump_json()
    )

    played, models = {}, {}
    for label, count, digest in (("base", base, "ef" * 32), ("trained", solved, weights_digest(folder.model))):
        played[label] = list(episodes(count, tasks, digest))
        write_atomically(folder.evaluation / f"{label}.jsonl", b"".join(e.line() for e in played[label]).decode())
        score = statistics.score(played[label])
        models[label] = ModelScores(weights=digest, overall=score, by_taskset={"test": score})
    timed = {"tokens_per_second": chance.gauss(5000, 40), "median_latency": 1.6, "p95_latency": 1.9}
    scores = Scores(
        success_rule=plan.success.rule,
        sampling=Sampling.of(plan, None),
        models=models,
        change=statistics.change(*played.values()),
        serving=ServingSpeed(**timed, load={"at_once": 64}, hardware={}),
        resumed=False,
    )
    write_atomically(folder.evaluation / "scores.json", scores.model_dump_json())
    write_atomically(folder.analysis, ANALYSES.dump_json(analyze_dumps(folder.dumps())).decode())
    return run


def publish_night(store, root, night, origin=None, **settings):
    run = finished_run(root, night, **settings)
    publish(run, store, origin)
    return StoredRun(store, run.plan.name, run.id)
