"""The operators that only turn their arguments into a command."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import Context

from trinity_ops.operators.base import HOUR, RayJobOperator, flags


class TrinityTrainOperator(RayJobOperator):
    """Train a configured run. Returns its `checkpoint`.

    :param run_dir: the run folder that `TrinityConfigOperator` returned.
    """

    stage = "train"

    def __init__(self, *, run_dir: str, time_limit: float = 24 * HOUR, **kwargs: Any) -> None:
        super().__init__(run_dir=run_dir, time_limit=time_limit, **kwargs)

    def arguments(self, context: Context) -> list[str]:
        return ["--", str(self.run_dir)]


class MergeCheckpointOperator(RayJobOperator):
    """Merge FSDP shards into a Hugging Face folder. Returns that folder as `model`.

    :param checkpoint: a `global_step_N` or `actor` folder on the cluster.
    :param out: the folder to write.
    :param dtype: `bfloat16`, or `keep` for the checkpoint's own.
    :param base_model: where to take a config or tokenizer that the checkpoint lacks.
    """

    stage = "merge"
    template_fields: Sequence[str] = (*RayJobOperator.template_fields, "checkpoint", "out", "dtype", "base_model")

    def __init__(
        self, *, checkpoint: str, out: str, dtype: str = "bfloat16", base_model: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.checkpoint = checkpoint
        self.out = out
        self.dtype = dtype
        self.base_model = base_model

    def arguments(self, context: Context) -> list[str]:
        return [*flags(dtype=self.dtype, base_model=self.base_model), "--", self.checkpoint, self.out]


class AnalyzeRolloutsOperator(RayJobOperator):
    """Count the successes and turns in a dump, or in each dump of a run.

    :param path: a JSON Lines dump or a run folder, on the cluster.
    """

    stage = "analyze"
    template_fields: Sequence[str] = (*RayJobOperator.template_fields, "path")

    def __init__(self, *, path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path = path

    def arguments(self, context: Context) -> list[str]:
        return ["--", self.path]


class PublishArtifactsOperator(RayJobOperator):
    """Publish a finished run, with the cluster's own store credentials. Returns its `location` and `report`.

    :param run_dir: the run folder.
    :param store: a folder or `s3://bucket/prefix`. Default: the one that the run was configured with.
    """

    stage = "publish"
    template_fields: Sequence[str] = (*RayJobOperator.template_fields, "store")

    def __init__(self, *, run_dir: str, store: str | None = None, **kwargs: Any) -> None:
        super().__init__(run_dir=run_dir, **kwargs)
        self.store = store

    def arguments(self, context: Context) -> list[str]:
        return [*flags(store=self.store), "--", str(self.run_dir)]
