"""One operator for each stage. Each works alone in any DAG."""

from trinity_ops.operators.configure import PrepareCheckpointOperator, TrinityConfigOperator
from trinity_ops.operators.digest import DigestOperator
from trinity_ops.operators.server import EvaluateOperator, VllmServeOperator, VllmStopOperator
from trinity_ops.operators.stages import (
    AnalyzeRolloutsOperator,
    MergeCheckpointOperator,
    PublishArtifactsOperator,
    TrinityTrainOperator,
    published_runs,
)
from trinity_ops.operators.verdict import VerdictOperator

__all__ = [
    "AnalyzeRolloutsOperator",
    "DigestOperator",
    "EvaluateOperator",
    "MergeCheckpointOperator",
    "PrepareCheckpointOperator",
    "PublishArtifactsOperator",
    "TrinityConfigOperator",
    "TrinityTrainOperator",
    "VerdictOperator",
    "VllmServeOperator",
    "VllmStopOperator",
    "published_runs",
]
