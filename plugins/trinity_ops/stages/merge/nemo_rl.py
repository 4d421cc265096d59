"""NeMo-RL's steps, which have `policy/weights`, `policy/tokenizer` and the run's `config.yaml`, but no model config."""

import json
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError

MAX_CONFIG_BYTES = 2**20


def _is_policy(folder: Path) -> bool:
    return folder.match("policy/weights")


def side_folders(folder: Path) -> list[Path]:
    return [folder.with_name("tokenizer")] if _is_policy(folder) else []


def model_settings(folder: Path) -> tuple[str | None, dict[str, Any]]:
    """Return the model that the run started from, and the changes that it made to that model's config."""
    if not (_is_policy(folder) and (path := folder.parents[1] / "config.yaml").exists()):
        return None, {}
    import yaml  # only here, as it would slow every merge

    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is over {MAX_CONFIG_BYTES >> 20} MB")
        policy = yaml.safe_load(path.read_bytes())["policy"]
        name, overrides = policy.get("model_name"), dict(policy.get("hf_config_overrides") or {})
        text = ""
        for part in json.JSONEncoder().iterencode(overrides):  # YAML's aliases can make a small file huge
            if len(text := text + part) > MAX_CONFIG_BYTES:
                raise ValueError(f"its hf_config_overrides are over {MAX_CONFIG_BYTES >> 20} MB")
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise OpsError(f"Cannot read the policy's settings in {path}: {error}") from error
    return name if isinstance(name, str) else None, json.loads(text)
