import pytest
from airflow.sdk.definitions.param import ParamsDict
from airflow.sdk.exceptions import ParamValidationError

from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.operators.forms import trigger_form


@pytest.mark.parametrize("benchmarks", ["gsm8k, countdown", ["gsm8k"]])
def test_only_the_required_fields_must_be_filled(benchmarks):
    form = ParamsDict(trigger_form(CheckpointOptions))
    form["benchmarks"] = benchmarks
    with pytest.raises(ParamValidationError, match="checkpoint"):
        form.validate()
    form["checkpoint"] = "/shared/run"
    assert form.validate()["steps"] is None


def test_none_is_required_where_airflow_keeps_the_conf_from_the_params(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS", "False")
    assert set(ParamsDict(trigger_form(CheckpointOptions)).validate().values()) == {None}
