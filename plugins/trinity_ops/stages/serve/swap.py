"""Swap the weights in a running vLLM, and prove that each swap took."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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

log = logging.getLogger(__name__)

REQUEST_SECONDS = 1800  # to load a large model from slow storage
PROBES = (
    "The ferry left at nine, and by noon the coast was out of sight.",
    "<answer> (12 + 7) * 3 - 40 / 8 = 52 </answer>",
    "for row in rows: total += row.price",
)


class WrongWeights(OpsError):
    """The server does not hold the weights that were swapped in."""


class WeightSwapper:
    """Knows each set of weights by the log-probabilities that the server gives some fixed text under it.

    Every set is loaded once at the start, and different weights must answer differently. After that, `loaded` accepts
    a swap only if the server answers as that set did, and not as another.
    """

    def __init__(self, weights: Mapping[str, Path]) -> None:
        self._weights = weights
        self.digests = {label: models.weights_digest(path) for label, path in weights.items()}
        _check_swaps_are_whole(weights)

    def identify(self, base_url: str, model: str) -> None:
        """Call this first, and again for each new server."""
        self._root = base_url.rstrip("/").removesuffix("/v1")
        self._model, weights = model, self._weights
        self._headers = guard.secret_headers(base_url, model)
        self._fingerprints: dict[str, np.ndarray] = {}
        noise, nearest = 0.0, math.inf
        for label in reversed(list(weights)):  # which leaves the first one loaded
            self._load(label)
            self._fingerprints[label] = self._fingerprint()
            noise = max(noise, _distance(self._fingerprints[label], self._fingerprint()))
        for first, second in combinations(weights, 2):
            distance = _distance(self._fingerprints[first], self._fingerprints[second])
            if self.digests[first] == self.digests[second]:
                log.warning("The %s and %s weights are identical", first, second)
            elif distance <= 2 * noise:
                raise OpsError(
                    f"The server answers alike with the {first} and {second} weights, though their files differ. "
                    "The swap did not take, or they differ by less than the served precision."
                )
            else:
                nearest = min(nearest, distance)
        if nearest < math.inf:
            log.info("Swap proven: any two sets of weights differ by at least %.3g in log-probability", nearest)

    @contextmanager
    def loaded(self, label: str) -> Iterator[None]:
        """Serve these weights for the length of the block."""
        if label != self._holds:
            self._load(label)
        self._check(label)
        yield
        self._check(label)  # another client could have swapped them meanwhile

    def _check(self, label: str) -> None:
        now = self._fingerprint()
        nearest = min(self._fingerprints, key=lambda known: _distance(self._fingerprints[known], now))
        if self.digests[nearest] != self.digests[label]:
            raise WrongWeights(f"The server answers as the {nearest} weights, when it should hold the {label} ones.")

    def _load(self, label: str) -> None:
        reload = {"method": "reload_weights", "kwargs": {"weights_path": str(self._weights[label])}}
        self._post("/collective_rpc", reload)
        self._post("/reset_prefix_cache", {})
        self._holds = label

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


def _check_swaps_are_whole(weights: Mapping[str, Path]) -> None:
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
