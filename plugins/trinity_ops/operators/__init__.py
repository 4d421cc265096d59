"""One operator for each stage. Each works alone in any DAG."""

from trinity_ops.operators.configure import TrinityConfigOperator
from trinity_ops.operators.server import EvaluateOperator, VllmServeOperator, VllmStopOperator
from trinity_ops.operators.stages import (
    AnalyzeRolloutsOperator,
    MergeCheckpointOperator,
    PublishArtifactsOperator,
    TrinityTrainOperator,
)
from trinity_ops.operators.verdict import VerdictOperator

__all__ = [
    "AnalyzeRolloutsOperator",
    "EvaluateOperator",
    "MergeCheckpointOperator",
    "PublishArtifactsOperator",
    "TrinityConfigOperator",
    "TrinityTrainOperator",
    "VerdictOperator",
    "VllmServeOperator",
    "VllmStopOperator",
]
