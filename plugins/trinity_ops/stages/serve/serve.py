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
from trinity_ops.base.files import absolute
from trinity_ops.base.processes import rendezvous
from trinity_ops.base.processes.children import LOOPBACK, check_port_is_free, free_ports, running
from trinity_ops.cpu import settings as cpu_settings
from trinity_ops.cpu import support
from trinity_ops.records.run_folder import TRAINED, RunFolder
from trinity_ops.stages.serve import guard, restarts
from trinity_ops.store.run_record import load_run
from trinity_ops.trinity_adapter.stop_tokens import GENERATION_CONFIG, stop_tokens

log = logging.getLogger(__name__)

MAX_RESTARTS = 3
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

    def run_until_stopped(self) -> None:
        """Start vLLM again when it dies. It ends itself when its engine does."""
        for restart in count(1):
            self.child.process.wait()
            death = self.child.failure(f"exited with status {self.child.process.returncode}")
            if restart > MAX_RESTARTS:
                raise death
            log.warning("%s. Starting it again", death)
            self.stop()  # its engine could still hold the GPU
            self.name = f"{self._first_name}-{restart}"
            self._log_file = self._log_file.with_name(f"vllm-restart-{restart}.log")
            self.start()


def server_arguments(model: str) -> dict[str, Any]:
    """Return the arguments of `serving` for a model or for a run folder, whose record then has them all."""
    if not RunFolder(absolute(model)).record.is_file():
        return {"model": model}
    run = load_run(absolute(model))
    server, weights = run.require_server(), run.weight_folders()
    # A swap keeps the first config and tokenizer, so after training start on the folder that will be published.
    start_on = weights.get(TRAINED) or next(iter(weights.values()))
    return {"model": str(start_on), "profile": run.plan.profile, **server.model_dump()}


@contextmanager
def serving(
    model: str,
    log_file: Path,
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
    port = port or free_ports(1)[0]
    check_port_is_free(port)  # vLLM would share it with an older vLLM
    # Development mode allows the weight swap, and with it any call into a worker. Hence loopback, and the guard.
    env = rendezvous.ON_LOOPBACK | {"VLLM_SERVER_DEV_MODE": "1"}
    env["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # it compiles with nvcc, which a node may lack. Training does without it
    command = [
        *("vllm", "serve", str(folder), *vllm_arguments),
        *("--trust-request-chat-template", "--disable-uvicorn-access-log"),
        *(f"--host={LOOPBACK}", f"--port={port}", f"--tensor-parallel-size={tp_size}"),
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

    with tempfile.TemporaryDirectory() as neutral:
        # Like Trinity's engines, take the model's stop tokens and none of its sampling settings.
        Path(neutral, GENERATION_CONFIG).write_text(json.dumps({"eos_token_id": stop_tokens(folder) or None}))
        log.info("Starting vLLM on %s", folder)
        server = Server([*command, f"--generation-config={neutral}"], env, log_file, f"http://{LOOPBACK}:{port}/v1")
        with guard.secret_folder(server.name), restarts.announce(server.name):
            try:
                server.start()
                yield server
            finally:
                server.stop()
