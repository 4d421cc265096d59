"""The verdict of one pipeline among several in a mapped task group."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseOperator, task_group

from trinity_ops.base.errors import OpsError
from trinity_ops.config.names import CAUSE, TAGS
from trinity_ops.operators.base import run_id_of
from trinity_ops.operators.verdict import VerdictOperator
from trinity_ops.store.folder import FolderStore
from trinity_ops.store.stored_run import StoredRun


class SecondOfTwo:
    """Answers as Airflow does: a mapped task's state is under its id and index, and a pull with no index gets all."""

    dag_id, run_id, task_id, map_index = "sweep", "one", "each.verdict", 1

    def get_task_states(self, **_):
        return {"one": {"each.train_0": "success", "each.train_1": "failed"}}

    def xcom_pull(self, task_ids, key, map_indexes=slice(None)):
        told = {CAUSE: [None, "Out of memory."], TAGS: [{"label": "first"}, {"label": "second"}]}
        return told.get(key, [None, None])[map_indexes]

    def xcom_push(self, **_):
        pass


@pytest.mark.lengthy
def test_a_mapped_pipeline_is_broken_by_its_own_task(tmp_path):
    (store := FolderStore(tmp_path)).check()

    @task_group
    def each(seed):
        BaseOperator(task_id="train") >> VerdictOperator(task_id="verdict", benchmark="countdown", store=str(tmp_path))

    with DAG("sweep", schedule=None) as dag:
        each.expand(seed=[1, 2])
    context = {"ti": SecondOfTwo(), "dag_run": SimpleNamespace(run_type="manual", run_after=datetime.now(UTC))}
    with pytest.raises(OpsError, match=r"each\.train failed: Out of memory\."):
        dag.get_task("each.verdict").execute(context)
    summary = StoredRun(store, "countdown", run_id_of(context, "countdown")).summary()
    assert (summary.label, summary.origin.map_index) == ("second", 1)
