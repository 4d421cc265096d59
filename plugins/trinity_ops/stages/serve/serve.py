"""The serve stage: the real `vllm serve`, on loopback."""

import json
import logging
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from trinity_ops import cpu
from trinity_ops.base import models
from trinity_ops.base.processes import rendezvous
from trinity_ops.base.processes.children import LOOPBACK, running
from trinity_ops.base.processes.ports import reserved_port
from trinity_ops.cpu import settings as cpu_settings
from trinity_ops.cpu import support
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import TRAINED
from trinity_ops.stages.serve import guard, restarts
from trinity_ops.trinity_adapter.stop_tokens import GENERATION_CONFIG, stop_tokens

log = logging.getLogger(__name__)

MAX_RESTARTS = 3
POLL_SECONDS = 0.1
MAX_MODEL_LEN_ON_CPU = 2048  # the CPU's small cache cannot hold one request of a model's full length


class Server:
    def __init__(self, command: list[str], env: dict[str, str], log_file: Path, base_url: str) -> None:
        self._command, self._env, self._log_file = command, env, log_file
        self.base_url = base_url
        self.name = self._first_name = f"trinity-{secrets.token_hex(6)}"
        self._process = ExitStack()

    def start(self) -> None:
        """Return once a real completion has come back under this server's own name."""
        started = time.monotonic()
        command = [*self._command, f"--served-model-name={self.name}"]
        env = self._env | guard.new_secret(self.name)
        self.child = self._process.enter_context(running("vLLM", command, self._log_file, env))
        self.child.wait_until(lambda: restarts.answers(self.base_url, self.name), restarts.START_SECONDS)
        log.info("Ready after %d s: %s at %s", time.monotonic() - started, self.name, self.base_url)

    def stop(self) -> None:
        self._process.close()

    def restart_whenever_it_dies(self) -> Iterator[str]:
        """Yield the cause of each death, and start vLLM again. It ends itself when its engine does."""
        first_log = self._log_file
        for restart in count(1):
            while self.child.process.poll() is None:
                time.sleep(POLL_SECONDS)  # Ray cannot cancel a task while it is in `wait`
            death = self.child.failure(f"exited with status {self.child.process.returncode}")
            if restart > MAX_RESTARTS:
                raise death
            yield str(death)
            self.stop()  # its engine could still hold the GPU
            self.name = f"{self._first_name}-{restart}"
            self._log_file = first_log.with_stem(f"{first_log.stem}-restart-{restart}")
            self.start()


def run_arguments(run: Run, start_on_base: bool = False) -> dict[str, Any]:
    """Return the arguments of `serving` for a run. After training, its model is the trained one."""
    server, weights = run.require_server(), run.weight_folders()
    first = next(iter(weights.values()))
    model = first if start_on_base else weights.get(TRAINED, first)
    return {"model": str(model), "profile": run.plan.profile, **server.model_dump(exclude={"cluster"})}


@contextmanager
def serving(
    model: str,
    log_file: Path | None,
    *,
    profile: str = "gpu",
    dtype: str | None = None,
    max_model_len: int | None = None,
    tp_size: int = 1,
    port: int | None = None,
    vllm_arguments: Sequence[str] = (),
) -> Iterator[Server]:
    folder = models.fetch_model(model)
    config = models.model_config(folder)
    models.check_vllm_reads_all(folder)
    log_file = log_file or Path(tempfile.mkdtemp(prefix="trinity-ops-serve-"), "vllm.log")
    # Development mode allows the weight swap, and with it any call into a worker. Hence loopback, and the guard.
    env = rendezvous.ON_LOOPBACK | {"VLLM_SERVER_DEV_MODE": "1"}
    env["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # it compiles with nvcc, which a node may lack. Training does without it
    command = [
        *("vllm", "serve", str(folder), *vllm_arguments),
        *("--trust-request-chat-template", "--disable-uvicorn-access-log"),
        *(f"--host={LOOPBACK}", f"--tensor-parallel-size={tp_size}"),
        "--allowed-origins=[]",  # by default any web page open on this machine could call it
        guard.VLLM_ARGUMENT,
    ]
    if profile == "cpu":
        support.check_releases()
        support.check_model(config)
        env |= cpu.environment() | cpu_settings.SERVE_ENVIRONMENT
        command += cpu_settings.SERVE_ARGUMENTS
        dtype = dtype or "float32"
        max_model_len = max_model_len or min(MAX_MODEL_LEN_ON_CPU, config["max_position_embeddings"])
    command += [f"--{flag}={value}" for flag, value in (("dtype", dtype), ("max-model-len", max_model_len)) if value]

    with tempfile.TemporaryDirectory() as neutral, reserved_port(port) as port:
        # Like Trinity's engines, take the model's stop tokens and none of its sampling settings.
        Path(neutral, GENERATION_CONFIG).write_text(json.dumps({"eos_token_id": stop_tokens(folder) or None}))
        log.info("Starting vLLM on %s", folder)
        command += [f"--port={port}", f"--generation-config={neutral}"]
        server = Server(command, env, log_file, f"http://{LOOPBACK}:{port}/v1")
        with guard.secret_folder(server.name), restarts.announce(server.name):
            try:
                server.start()
                yield server
            finally:
                server.stop()
