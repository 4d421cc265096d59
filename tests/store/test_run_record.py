import shutil
import sys

import pytest

from tests.support.nights import finished_run
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.suites import evaluate_run
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.store.run_record import load_run

ONE_RESULT = """open("results.jsonl", "w").write('{"correct": true}\\n')"""


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_folder_is_evaluated_where_it_is(tmp_path, carry):
    run = finished_run(tmp_path / "runs", 0)
    run.plan.benchmarks = {"own": ExternalBenchmark(name="own", command=[sys.executable, "-c", ONE_RESULT], items=1)}
    run.save()
    carry(run.path, elsewhere := tmp_path / "renamed")
    before = sorted((tmp_path / "runs").rglob("*"))

    carried = load_run(elsewhere)
    evaluate_run(carried, Target(Address("unused", "model")), {})
    assert (carried.id, carried.weight_folders()["trained"]) == (run.id, elsewhere / "model")
    assert (elsewhere / "evaluation/own/scores.json").exists() and sorted((tmp_path / "runs").rglob("*")) == before
