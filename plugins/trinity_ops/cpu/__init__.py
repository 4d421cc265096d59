"""All that makes the makers' own vLLM, verl and Trinity wheels run without a GPU.

Nothing here acts unless a process has `ENVIRONMENT`, which only the `cpu` profile gives it. vLLM imports this module
on every start, so it imports nothing heavy.
"""

import os

SWITCH = "TRINITY_OPS_CPU"

ENVIRONMENT = {
    SWITCH: "1",
    "VERL_USE_EXTERNAL_MODULES": "trinity_ops.cpu.verl_engine",
    "TORCHDYNAMO_DISABLE": "1",  # compiling costs more than a short run gains
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # the engine and the trainer take turns on the same cores
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin are several times slower once anything else needs a core
    # Give freed tensors back to the system, or each process keeps its peak. Huge pages make that cheap.
    "MALLOC_MMAP_THRESHOLD_": str(2**20),
    "THP_MEM_ALLOC_ENABLE": "1",
}


def environment() -> dict[str, str]:
    # Ray gives each actor one thread unless told. A model this small gains nothing past eight.
    return ENVIRONMENT | {"OMP_NUM_THREADS": str(min(len(os.sched_getaffinity(0)), 8))}


def is_on() -> bool:
    return os.environ.get(SWITCH) == "1"


def vllm_platform_plugin() -> str | None:
    """Name our platform to vLLM, through its `vllm.platform_plugins` entry point."""
    return "trinity_ops.cpu.vllm_platform.TorchCpuPlatform" if is_on() else None
