"""The least GPU memory and disk that a training run needs.

These are lower bounds, without activations or caches, so that no run that could work is refused.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

from trinity_ops.base import models
from trinity_ops.config.options import ENGINE
from trinity_ops.config.plan import Plan


class BytesPerParameter(NamedTuple):
    in_training: int
    in_a_checkpoint: int


_FLOAT32_ADAM = BytesPerParameter(16, 12)  # weights, two moments and, in training, gradients
_ANOTHER_OPTIMIZER = BytesPerParameter(4, 2)  # half-precision weights and gradients, and a state that we do not know
_LORA = BytesPerParameter(2, 0)  # the frozen weights, which a checkpoint may leave out
_CHANGES_THE_OPTIMIZER = re.compile(r"model_dtype|optimizer_impl|optimizer_type|override_optimizer_config")


def count_parameters(model: Path) -> int:
    return sum(math.prod(tensor.shape) for tensor in models.stored_tensors(model).values())


class Footprint(NamedTuple):
    plan: Plan
    actor: int  # parameters
    critic: int

    @classmethod
    def of(cls, plan: Plan, actor: Path, critic: Path | None) -> "Footprint":
        return cls(plan, count_parameters(actor), count_parameters(critic or actor) if plan.has_critic else 0)

    @property
    def trainer_gpus(self) -> int:
        for_engines = self.plan.count(f"{ENGINE}.engine_num", 1) * self.plan.gpus_per_engine
        return max(1, self.plan.cluster.gpus - for_engines)

    @property
    def bytes_on_a_trainer_gpu(self) -> float:
        offloads = [key for key, value in self.plan.trinity.items() if "offload" in key and value]
        if any(key.endswith("offload_policy") for key in offloads):
            return 0  # each layer comes to the GPU only while it is used
        # With other offloading, the actor and the critic take turns.
        parameters = max(self.actor, self.critic) if offloads else self.actor + self.critic
        return parameters * self._bytes_per_parameter.in_training / self.trainer_gpus

    @property
    def bytes_on_an_engine_gpu(self) -> float:
        """The size of a GPU whose share for vLLM just holds the weights."""
        if {"quantization", "cpu_offload_gb"} & set(self.plan.section(f"{ENGINE}.extra_engine_args")):
            return 0
        share = float(self.plan.trinity.get(f"{ENGINE}.gpu_memory_utilization") or 0.9)
        return self._bytes_as_served / self.plan.gpus_per_engine / share

    def checkpoints_at_once(self, steps: int) -> int:
        """Return how many lie on the disk at the fullest. An old one goes only after the next is written."""
        interval = self.plan.trinity.get("trainer.save_interval")
        saved = math.ceil(steps / interval) if interval else 1
        kept = self.plan.trinity.get("trainer.max_checkpoints_to_keep")
        return min(saved, kept + 1) if kept else saved

    def bytes_on_disk(self, steps: int) -> int:
        checkpoint = (self.actor + self.critic) * self._bytes_per_parameter.in_a_checkpoint
        return self.checkpoints_at_once(steps) * checkpoint + self._bytes_as_served

    @property
    def _bytes_as_served(self) -> int:
        return self.actor * (4 if self.plan.dtype == "float32" else 2)

    @property
    def _bytes_per_parameter(self) -> BytesPerParameter:
        if self.plan.trinity.get("model.lora_configs"):
            return _LORA
        return _ANOTHER_OPTIMIZER if any(map(_CHANGES_THE_OPTIMIZER.search, self.plan.trinity)) else _FLOAT32_ADAM
