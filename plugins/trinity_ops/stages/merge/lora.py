"""Turn a PEFT state dict into the plain model's, with each adapter attached to the weight that it changes."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import Family, family_of
from trinity_ops.stages.merge import layout
from trinity_ops.stages.merge.architecture import embedding_name, head_name
from trinity_ops.stages.merge.shards import Adapter, Weight, open_safetensors

# PEFT nests the adapters of one module's parameters, each in the `base_layer` of the next.
_FACTOR = re.compile(
    r"(?P<module>.+?)(?P<nesting>(\.base_layer)*)\.lora_(?P<embedding>embedding_)?(?P<factor>[AB])(\.default)?(\.weight)?"
)
_PREFIX = "base_model.model."
_WRAPPERS = re.compile(r"base_layer\.|modules_to_save\.default\.")
_SETTINGS_FILES = ("lora_adapter/adapter_config.json", "lora_train_meta.json")  # older and newer verl
_UNSUPPORTED = ("alpha_pattern", "rank_pattern", "fan_in_fan_out", "use_dora")
_FUSED_PATTERN = r".*\.gate_up_proj"  # PEFT doubles its rank and alpha when gate_proj and up_proj are targets

_Pair = dict[str, Weight]  # the factors A and B


@dataclass(frozen=True)
class _Settings:
    rank: int
    alpha: float
    rank_stabilised: bool

    def scale(self, rank: int) -> float:
        """Return the scale of an adapter of this rank, whose alpha grew with it."""
        return self.alpha * (rank // self.rank) / (math.sqrt(rank) if self.rank_stabilised else rank)


@dataclass(frozen=True)
class PeftState:
    """A state dict, parted into the plain model's weights and the adapters of each module."""

    weights: dict[str, Weight]
    adapters: dict[str, list[_Pair]]
    embeddings: set[str]  # the modules among them whose adapter is transposed

    @property
    def lacks_base(self) -> bool:
        return not all(_targets(module, self.weights, Family()) for module in self.adapters)


def part_adapters(stored: dict[str, Weight], folder: Path) -> PeftState:
    if not any(".lora_" in name for name in stored):
        return PeftState(stored, {}, set())
    weights, embeddings = dict[str, Weight](), set[str]()
    nested = defaultdict[str, dict[str, _Pair]](dict)
    for key, weight in stored.items():
        name = key.removeprefix(_PREFIX)
        if match := _FACTOR.fullmatch(name):
            nested[match["module"]].setdefault(match["nesting"], {})[match["factor"]] = weight
            if match["embedding"]:
                embeddings.add(match["module"])
        elif ".lora_" in name:
            raise OpsError(f"{folder} has {key}. Only plain LoRA with one adapter can be folded in.")
        elif ".original_module." not in name:  # the untrained twin of a module that was trained in full
            weights[_WRAPPERS.sub("", name)] = weight
    return PeftState(weights, {module: list(pairs.values()) for module, pairs in nested.items()}, embeddings)


def fold_adapters(state: PeftState, folder: Path, base_model: str | None, config: dict[str, Any]) -> dict[str, Weight]:
    """Return the weights under their names on disk, each with its adapter."""
    family = family_of(config) or Family()
    weights = layout.renamed(state.weights, family.name_on_disk)
    if not state.adapters:
        return weights
    if state.lacks_base and base_model:
        weights = _base_weights(models.fetch_model(base_model), family) | weights
    settings = _read_settings(folder)
    for module, pairs in state.adapters.items():
        if module.endswith(".experts") and not _targets(module, weights, family):
            layout.fuse_experts(weights, family.name_on_disk(module), family)
        targets = {name: weights[name] for name in _targets(module, weights, family)}
        if not targets:
            raise OpsError(f"{folder} has an adapter for {module}, which the base model {base_model} does not have.")
        if module.endswith(".experts"):
            found = _of_experts(pairs, targets, settings, config.get("model_type") == "gpt_oss")
        else:
            found = _of_one_weight(pairs, targets, settings, module in state.embeddings)
        if not found:
            shapes = " or ".join(str(weight.shape) for weight in targets.values())
            raise OpsError(
                f"In {folder}, the adapter for {module} does not fit a weight of {shapes} at rank {settings.rank} "
                "in exactly one way."
            )
        weights |= {name: replace(weights[name], adapter=adapter) for name, adapter in found.items()}
    return weights


def _targets(module: str, weights: dict[str, Weight], family: Family) -> list[str]:
    """Return the names of those weights of a module that can have an adapter."""
    parameters = ("gate_up_proj", "up_proj", "down_proj") if module.endswith(".experts") else ("weight",)
    return [name for each in parameters if (name := family.name_on_disk(f"{module}.{each}")) in weights]


def _of_one_weight(
    pairs: list[_Pair], targets: dict[str, Weight], settings: _Settings, transposed: bool
) -> dict[str, Adapter]:
    """Return the adapter of a linear layer, a convolution or an embedding, or nothing if it does not fit."""
    ((name, weight),) = targets.items()
    shape = weight.shape[:: -1 if transposed else 1]
    kernel = (1,) * (len(shape) - 2)
    expected = {"A": (settings.rank, *shape[1:]), "B": (*shape[:1], settings.rank, *kernel)}
    if [{key: factor.shape for key, factor in pair.items()} for pair in pairs] != [expected]:
        return {}
    return {name: Adapter(pairs[0]["A"], pairs[0]["B"], settings.scale(settings.rank), transposed)}


def _of_experts(
    pairs: list[_Pair], targets: dict[str, Weight], settings: _Settings, inputs_first: bool
) -> dict[str, Adapter]:
    """Return the adapters of a module's fused experts, or nothing unless they fit in exactly one way.

    Only its shapes tell which weight an adapter is for, and whether it is transposed, which depends on PEFT's version.
    """
    ways = []
    for transposed in (True,) if inputs_first else (False, True):
        fits = [
            (name, adapter)
            for pair in pairs
            for name, weight in targets.items()
            if (adapter := _fit_to_experts(pair, name, weight, settings, transposed))
        ]
        if len(fits) == len(dict(fits)) == len(pairs):
            ways.append(dict(fits))
    return ways[0] if len(ways) == 1 else {}


def _fit_to_experts(pair: _Pair, name: str, weight: Weight, settings: _Settings, transposed: bool) -> Adapter | None:
    if len(weight.shape) != 3:
        return None
    experts = weight.shape[0]
    outputs, inputs = weight.shape[:0:-1] if transposed else weight.shape[1:]
    shapes = {key: factor.shape for key, factor in pair.items()}
    is_doubled = name.endswith(("gate_up_proj", "input_linear.weight"))
    for rank in (settings.rank, 2 * settings.rank) if is_doubled else (settings.rank,):
        if shapes == {"A": (experts * rank, inputs), "B": (outputs, experts * rank)}:
            return Adapter(pair["A"], pair["B"], settings.scale(rank), transposed, experts)
    return None


def _read_settings(folder: Path) -> _Settings:
    """Read the adapter's rank and alpha. Alpha is not in the weights, and a guess would give a wrong model."""
    settings: dict[str, Any] = {}
    for path in (folder / name for name in _SETTINGS_FILES):
        if path.exists():
            settings |= models.read_settings(path)
    rank, alpha = settings.get("r"), settings.get("lora_alpha")
    if not (isinstance(rank, int) and isinstance(alpha, int | float) and rank > 0 and alpha > 0):
        raise OpsError(
            f"{folder / _SETTINGS_FILES[-1]} is missing, or gives no rank and alpha above zero. "
            'Write it with the values of the training run, such as {"r": 16, "lora_alpha": 32}.'
        )
    doubled = {"rank_pattern": {_FUSED_PATTERN: 2 * rank}, "alpha_pattern": {_FUSED_PATTERN: 2 * alpha}}
    implied = doubled if doubled.items() <= settings.items() else {}
    if used := [name for name in _UNSUPPORTED if settings.get(name) and name not in implied]:
        raise OpsError(f"{folder / _SETTINGS_FILES[0]} sets {used[0]}. Only plain LoRA can be folded in.")
    return _Settings(rank, alpha, bool(settings.get("use_rslora")))


def _base_weights(folder: Path, family: Family) -> dict[str, Weight]:
    weights = layout.renamed(open_safetensors(folder), family.name_on_disk)
    if embedding := embedding_name(weights):  # if the head is tied, an adapter may still change only one of them
        weights.setdefault(head_name(embedding), weights[embedding])
    return weights
