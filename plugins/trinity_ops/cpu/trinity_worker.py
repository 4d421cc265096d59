"""Trinity's vLLM worker on top of vLLM's CPU worker, taking new weights without NCCL."""

from trinity_ops.cpu.vllm_worker import SeededCpuWorker  # patches torch for the GPU worker, so it comes first

# isort: split
from collections.abc import Callable, Iterable
from typing import Any

import ray
from trinity.common.models.utils import load_state_dict_iterator
from trinity.common.models.vllm_extension import CheckpointWeightTransferEngine
from trinity.common.models.vllm_worker import TrinityGPUWorker
from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory


class DirectWeightTransfer(CheckpointWeightTransferEngine):
    """Each engine is one process, so it fetches the weights itself and has nobody to broadcast them to."""

    def init_transfer_engine(self, init_info: Any) -> None:
        self._sync_method = init_info.sync_method
        self._namespace = init_info.namespace
        self._synchronizer = None

    def receive_weights(self, update_info: Any, load_weights: Callable[[Iterable[Any]], None]) -> None:
        if self._sync_method == "checkpoint":
            load_weights(load_state_dict_iterator(update_info.checkpoint_path))
        else:
            load_weights(map(ray.get, self._get_synchronizer().get_model_state_dict_iterator.remote()))


class TrinityCpuWorker(TrinityGPUWorker, SeededCpuWorker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        # Trinity registers its own engine under this name only if the name is free.
        WeightTransferEngineFactory.register_engine("checkpoint", DirectWeightTransfer)
        super().load_model(*args, **kwargs)
