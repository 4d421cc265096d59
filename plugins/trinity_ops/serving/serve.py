"""The serve stage: the real `vllm serve`, on loopback."""

import json
import logging
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from trinity_ops import cpu, models
from trinity_ops.cpu import settings as cpu_settings
from trinity_ops.cpu import support
from trinity_ops.processes import LOOPBACK, Child, free_ports, running

log = logging.getLogger(__name__)

START_SECONDS = 1800  # a large model on slow storage, with compilation
MAX_MODEL_LEN_ON_CPU = 2048  # the CPU's small cache cannot hold one request of a model's full length


@dataclass(frozen=True)
class Server:
    child: Child
    base_url: str
    name: str

    def answers(self) -> bool:
        """`/health` can pass while completions fail, and an older server on the port would pass it too."""
        try:
            request = {"model": self.name, "prompt": "Hello", "max_tokens": 1}
            reply = httpx.post(f"{self.base_url}/completions", json=request, timeout=60, trust_env=False)
            return bool(reply.json()["model"] == self.name and reply.json()["usage"]["completion_tokens"] == 1)
        except (httpx.HTTPError, ValueError, KeyError):
            return False

    def run_until_stopped(self) -> None:
        self.child.process.wait()
        self.child.check_alive()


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
    """Yield once a real completion has come back under this server's own name."""
    folder = models.fetch_model(model)
    config = models.model_config(folder)
    name, port = f"trinity-{secrets.token_hex(6)}", port or free_ports(1)[0]
    # Development mode allows the weight swap, and with it any call into a worker. Hence loopback only.
    env = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_HOST_IP": LOOPBACK, "GLOO_SOCKET_IFNAME": "lo"}
    command = [
        *(
            "vllm",
            "serve",
            str(folder),
            *vllm_arguments,
            "--trust-request-chat-template",
            "--disable-uvicorn-access-log",
        ),
        *(f"--host={LOOPBACK}", f"--port={port}", f"--served-model-name={name}", f"--tensor-parallel-size={tp_size}"),
        "--allowed-origins=[]",  # by default any web page open on this machine could call it
    ]
    if profile == "cpu":
        support.check_releases()
        support.check_model(config)
        env |= cpu.environment()
        command += cpu_settings.SERVE_ARGUMENTS
        dtype = dtype or "float32"
        max_model_len = max_model_len or min(MAX_MODEL_LEN_ON_CPU, config["max_position_embeddings"])
    command += [f"--{flag}={value}" for flag, value in (("dtype", dtype), ("max-model-len", max_model_len)) if value]

    with tempfile.TemporaryDirectory() as neutral:
        # `--generation-config vllm` is not enough: it still takes its stop tokens from the model's file.
        Path(neutral, "generation_config.json").write_text(json.dumps({"eos_token_id": config.get("eos_token_id")}))
        log.info("Starting vLLM on %s", folder)
        started = time.monotonic()
        with running("vLLM", [*command, f"--generation-config={neutral}"], log_file, env) as child:
            server = Server(child, f"http://{LOOPBACK}:{port}/v1", name)
            child.wait_until(server.answers, START_SECONDS)
            log.info("Ready after %d s: %s at %s", time.monotonic() - started, name, server.base_url)
            yield server
