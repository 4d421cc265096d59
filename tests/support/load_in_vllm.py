"""Build vLLM's own model for each folder, and give it the weights: python -m tests.support.load_in_vllm FOLDER...

Every parameter starts as NaN. It prints those that still hold one, and the sum of squares of all that was loaded.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from trinity_ops import cpu
from trinity_ops.base.processes import rendezvous
from trinity_ops.cpu import support


def load(folder, store):
    from safetensors.torch import load_file
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader.utils import initialize_model

    arguments = EngineArgs(model=folder, dtype="float32", max_model_len=64, enforce_eager=True)
    config = arguments.create_engine_config()
    with set_current_vllm_config(config):
        if not distributed.model_parallel_is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{store}/rendezvous", 0, "gloo")
            distributed.initialize_model_parallel(1, 1)
        model = initialize_model(config)
    for parameter in model.parameters():
        parameter.data.fill_(float("nan"))
    model.load_weights(load_file(Path(folder, "model.safetensors")).items())
    return {
        "unloaded": [name for name, parameter in model.named_parameters() if parameter.isnan().any()],
        "squares": sum(parameter.double().square().nansum().item() for parameter in model.parameters()),
    }


if __name__ == "__main__":
    os.environ |= cpu.environment() | rendezvous.ON_LOOPBACK
    support.check_model = lambda config: None  # the models only load here, and never run
    with tempfile.TemporaryDirectory() as store:
        print(json.dumps({folder: load(folder, store) for folder in sys.argv[1:]}))
