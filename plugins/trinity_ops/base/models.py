"""Hugging Face model folders: finding or downloading one, and identifying its weights."""

import hashlib
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import FUSED_DOWN, FUSED_GATE_UP, family_of
from trinity_ops.base.files import absolute, json_digest
from trinity_ops.base.readers.json_values import check_text, parse_json, read_json

log = logging.getLogger(__name__)

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
INDEX_FILE = "model.safetensors.index.json"
MAX_SETTINGS_BYTES = 100 * 2**20  # also safetensors' own limit for a header. The largest models' indexes take 30 MB

_READ_BYTES = 4 * 2**20


def fetch_model(name: str, *, weights: bool = True) -> Path:
    """Return the local folder of a model given by folder or hub name.

    Without `weights`, only its small files are needed.
    """
    folder, wanted = absolute(name), ["*.safetensors"] if weights else []
    if not folder.is_dir():
        if not HUB_NAME.fullmatch(name):
            raise OpsError(f"There is no model folder {name!r}. Give a folder on the cluster, or a hub name.")
        folder = _download(name, [*wanted, "*.json", "*.txt", "*.model", "*.jinja"])
    for needed in filter(None, (("config.json",), wanted, TOKENIZER_FILES)):
        if not any(any(folder.glob(pattern)) for pattern in needed):
            raise OpsError(f"The model {name!r} has no {' or '.join(needed)}.")
    return folder


def _download(name: str, wanted: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    log.info("Fetching %s, unless it is cached", name)
    disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub client raises its own, its HTTP library's and the OS's
        raise OpsError(
            f"The model {name!r} is not a folder, and the hub did not provide it ({str(error).splitlines()[0]}). "
            "Check the name, set HF_TOKEN on the cluster if it is private, or give a folder."
        ) from error


def read_settings(path: Path) -> dict[str, Any]:
    """Read one of a model's JSON files."""
    try:
        if not isinstance(settings := read_json(path, MAX_SETTINGS_BYTES), dict):
            raise ValueError("it is not a JSON object")
        check_text(settings)
    except (OSError, ValueError) as error:
        raise OpsError(f"Cannot read {path}: {error}") from error
    return settings


def model_config(folder: Path) -> dict[str, Any]:
    return read_settings(folder / "config.json")


def chat_template(folder: Path) -> str | None:
    """Return the model's own chat template, from where transformers would take it."""
    if (separate := folder / "chat_template.jinja").exists():
        try:
            return separate.read_text(encoding="utf-8")
        except UnicodeDecodeError:
            raise OpsError(f"{separate} is not UTF-8 text. Save it as UTF-8.") from None
    settings = folder / "tokenizer_config.json"
    template = read_settings(settings).get("chat_template") if settings.exists() else None
    if isinstance(template, list):
        named = (entry for entry in template if isinstance(entry, dict))
        template = next((entry.get("template") for entry in named if entry.get("name") == "default"), None)
    return template or None


class StoredTensor(NamedTuple):
    file: Path
    start: int
    size: int
    code: str  # safetensors' name for its type
    shape: tuple[int, ...]


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    """Return where each tensor is stored. As in vLLM and transformers, an index decides which files count."""
    files, tensors = sorted(folder.glob("*.safetensors")), dict[str, StoredTensor]()
    if (index := folder / INDEX_FILE).exists():
        places = read_settings(index).get("weight_map")
        if not (isinstance(places, dict) and all(isinstance(name, str) for name in places.values())):
            raise OpsError(f"{index} has no weight_map that names a file for each tensor.")
        files = [folder / name for name in sorted(set(places.values()))]
    for path in files:
        try:
            tensors |= _tensors_in(path)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise OpsError(f"{path} is not a safetensors file. Download or merge it again.") from error
    if not tensors:
        raise OpsError(f"{folder} holds no safetensors weights.")
    return tensors


def _tensors_in(path: Path) -> dict[str, StoredTensor]:
    with path.open("rb") as file:
        if (length := int.from_bytes(file.read(8), "little")) > MAX_SETTINGS_BYTES:
            raise ValueError("its header is too long")
        header = parse_json(file.read(length))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        tensors[name] = StoredTensor(path, 8 + length + start, end - start, entry["dtype"], tuple(entry["shape"]))
    return tensors


def skipped_by_vllm(folder: Path) -> str | None:
    """Return a tensor of fused experts in a model whose experts vLLM reads only one by one. It skips such a tensor."""
    config = model_config(folder) if (folder / "config.json").exists() else {}
    family = family_of(config)
    if not (family and family.experts) or family.fused_experts_load:
        return None
    return next((name for name in stored_tensors(folder) if name.endswith((FUSED_GATE_UP, FUSED_DOWN))), None)


def check_vllm_reads_all(folder: Path) -> None:
    if fused := skipped_by_vllm(folder):
        raise OpsError(
            f"{folder} has its experts fused, as in {fused}, and vLLM would skip them. "
            f"`trinity-ops merge {folder} OUT` writes the model as vLLM reads it."
        )


def weights_digest(folder: Path) -> str:
    """Return a SHA-256 of the tensors' names, types, shapes and bytes, however they are ordered or split into files."""
    tensors = stored_tensors(folder)
    with ThreadPoolExecutor(4) as pool:
        return json_digest(dict(zip(tensors, pool.map(_tensor_digest, tensors.values()), strict=True)))


def _tensor_digest(tensor: StoredTensor) -> str:
    digest = hashlib.sha256(f"{tensor.code}{list(tensor.shape)}".encode())
    with tensor.file.open("rb") as file:
        file.seek(tensor.start)
        for done in range(0, tensor.size, _READ_BYTES):
            wanted = min(_READ_BYTES, tensor.size - done)
            if len(chunk := file.read(wanted)) < wanted:
                raise OpsError(f"{tensor.file} is cut short. Download or merge it again.")
            digest.update(chunk)
    return digest.hexdigest()
