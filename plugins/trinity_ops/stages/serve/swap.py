"""Swap the weights in a running vLLM, and prove that each swap took."""

import math
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import text_config
from trinity_ops.base.secrets import mask
from trinity_ops.base.waiting import waiting_for
from trinity_ops.stages.serve import guard

REQUEST_SECONDS = 1800  # to load a large model from slow storage
PROBES = (
    "The ferry left at nine, and by noon the coast was out of sight.",
    "<answer> (12 + 7) * 3 - 40 / 8 = 52 </answer>",
    "for row in rows: total += row.price",
)


class WrongWeights(OpsError):
    """The server does not hold the weights that were swapped in."""


class WeightSwapper:
    """Knows the weights in a server by the log-probabilities that it gives some fixed text.

    A swap is proven when those change, and the weights are still there while they stay.
    """

    def __init__(self, weights: Mapping[str, Path]) -> None:
        self._weights = weights
        self._digests: dict[str, str] = {}

    def connect(self, base_url: str, model: str) -> None:
        """Call this first, and again for each new server."""
        self._root, self._model = base_url.rstrip("/").removesuffix("/v1"), model
        self._headers = guard.secret_headers(base_url, model) if self._weights else {}
        self._holds: str | None = None  # not known until a swap
        self._noise = 0.0  # between two answers of the same weights
        self._distance = math.inf  # from the answers of the weights before

    def digest(self, label: str) -> str:
        """Return the digest of those weights, as this node sees their files."""
        if label not in self._digests:
            self._digests[label] = models.weights_digest(self._weights[label])
        return self._digests[label]

    def load(self, label: str) -> float | None:
        """Have the server hold those weights. Return how far its answers moved, unless they could not have."""
        before = self._holds
        if before and self.digest(before) == self.digest(label):
            self._holds = label
            return None
        if not before:
            self._answers = self._fingerprint()
            self._noise = _distance(self._answers, self._fingerprint())
        self._swap(label)
        if not (before or self._has_moved()):  # it may have started on these very weights
            before = next((other for other in self._weights if self.digest(other) != self.digest(label)), None)
            if not before:
                self._distance = math.inf
                return None
            self._swap(before)
            self._swap(label)
        if not self._has_moved():
            raise OpsError(
                f"The server answers alike with the {before} and {label} weights, though their files differ. "
                "The swap did not take, or they differ by less than the served precision."
            )
        return self._distance

    def check(self) -> None:
        """Raise unless the server still answers as it did after the last swap."""
        if _distance(self._answers, self._fingerprint()) > self._distance / 2:
            raise WrongWeights(f"The server no longer answers as the {self._holds} weights. Who else is using it?")

    def _has_moved(self) -> bool:
        return self._distance > 2 * self._noise

    def _swap(self, label: str) -> None:
        reload = {"method": "reload_weights", "kwargs": {"weights_path": str(self._weights[label])}}
        self._post("/collective_rpc", reload)
        # Otherwise it keeps the old weights' cache while any request is running, and still answers 200.
        self._post("/reset_prefix_cache?reset_running_requests=true", {})
        earlier, self._answers = self._answers, self._fingerprint()
        self._holds, self._distance = label, _distance(earlier, self._answers)

    def _fingerprint(self) -> np.ndarray:
        values = []
        for prompt in PROBES:  # one at a time, because batching changes the rounding
            request = {"model": self._model, "prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 0}
            logprobs = self._post("/v1/completions", request).json()["choices"][0]["logprobs"]["token_logprobs"]
            values += logprobs[1:-1]  # the first token has none, and the last was sampled
        return np.array(values)

    def _post(self, path: str, body: dict[str, Any]) -> httpx.Response:
        url = self._root + path
        try:
            with waiting_for(f"{url} to answer (limit: {REQUEST_SECONDS} s)"):
                reply = httpx.post(url, json=body, headers=self._headers, timeout=REQUEST_SECONDS, trust_env=False)
        except httpx.HTTPError as error:
            raise OpsError(f"Cannot reach the server at {self._root} to swap its weights: {error}") from error
        if reply.is_error:
            raise OpsError(
                f"{url} answered {reply.status_code}: {mask(reply.text)[:300]}. "
                "Swapping weights needs a server that `trinity-ops serve` started."
            )
        return reply


def check_swaps_are_whole(weights: Mapping[str, Path]) -> None:
    """Refuse weights of which a swap would load only a part. vLLM keeps the rest, and the answers still differ."""
    for path in weights.values():
        models.check_vllm_reads_all(path)
    outlines = {label: _outline(path) for label, path in weights.items() if (path / "config.json").exists()}
    for (first, one), (second, other) in combinations(outlines.items(), 2):
        for key in one:
            if None not in (one[key], other[key]) and one[key] != other[key]:
                raise OpsError(
                    f"The {first} and {second} weights cannot share a server: their {key} is {one[key]} and "
                    f"{other[key]}. Score each on a server of its own."
                )


def _outline(folder: Path) -> dict[str, Any]:
    """Return the settings that decide which tensors a server has. None stands for one that cannot be told."""
    config = models.model_config(folder)
    has_head = any(name.endswith(("lm_head.weight", "embed_out.weight")) for name in models.stored_tensors(folder))
    return {
        "model_type": config.get("model_type"),
        "num_hidden_layers": text_config(config).get("num_hidden_layers"),
        "tie_word_embeddings": config.get("tie_word_embeddings", None if has_head else True),
    }


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).max())
