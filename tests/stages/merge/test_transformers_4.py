import json
import os
import site
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support import load_merged
from tests.support.architectures import MERGED, TOKENIZER, merge_case
from tests.support.deployment import UV
from tests.support.models import default_model
from trinity_ops.base import models
from trinity_ops.base.families import FAMILIES, text_config
from trinity_ops.stages.merge.transformers_4 import adapt_config, adapt_tokenizer

DEFAULT = {"rope_type": "default", "rope_theta": 1e6}
LINEAR = {"rope_type": "linear", "factor": 8.0}
BY_LAYER = {"full_attention": LINEAR | {"rope_theta": 5e5}, "sliding_attention": DEFAULT}


@pytest.mark.parametrize(
    ("config", "added"),
    [
        ({"rope_parameters": DEFAULT}, {"rope_theta": 1e6, "rope_scaling": None}),
        (
            {"rope_parameters": DEFAULT | LINEAR | {"partial_rotary_factor": 0.5}},
            {"rope_theta": 1e6, "partial_rotary_factor": 0.5, "rope_scaling": LINEAR},
        ),
        (
            {"model_type": "gemma3_text", "rope_parameters": BY_LAYER},
            {"rope_theta": 5e5, "rope_scaling": LINEAR, "rope_local_base_freq": 1e6},
        ),
        ({"model_type": "mellum", "rope_parameters": BY_LAYER}, {}),
        ({"model_type": "qwen3_moe", "num_local_experts": 4}, {"num_experts": 4}),
        ({"time_step_limit": [0, {"__float__": "Infinity"}]}, {"time_step_limit": [0, float("inf")]}),
        ({"rope_theta": 5e5, "rope_scaling": LINEAR}, {}),
    ],
)
def test_the_old_keys_are_added_beside_the_new(config, added):
    adapted = json.loads(json.dumps(config | {"text_config": config}))
    adapt_config(adapted)
    assert adapted == config | added | {"text_config": config | added}


def test_a_list_of_special_tokens_gets_its_old_name(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"extra_special_tokens": ["<a>"]}')
    adapt_tokenizer(tmp_path, tmp_path)
    assert models.read_settings(tmp_path / "tokenizer_config.json") == {"additional_special_tokens": ["<a>"]}


@pytest.fixture(scope="module")
def read_in_4_57(tmp_path_factory):
    """Read folders in an environment that has transformers 4.57, and takes torch from this one."""
    environment = tmp_path_factory.mktemp("transformers-4")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", environment, "transformers==4.57.6"], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text("\n".join(site.getsitepackages()))

    def read(folders):
        command = [environment / "bin/python", "-P", load_merged.__file__, *folders]
        settings = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "HF_HOME": str(environment / "cache")}
        done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=True)
        found = json.loads(done.stdout.splitlines()[-1])
        assert found["version"] == "4.57.6"
        assert {name: each["error"] for name, each in found["folders"].items() if "error" in each} == {}
        return {name.rpartition("/")[2]: each for name, each in found["folders"].items()}

    return read


@pytest.mark.slow
def test_transformers_4_57_gives_the_same_logits_and_tokens(architectures, read_in_4_57, tmp_path):
    for name in MERGED:
        merge_case(architectures, name, tmp_path / name)
    found = read_in_4_57(tmp_path / name for name in MERGED)
    assert set(MERGED) - found.keys() == {"qwen3_5"}
    errors = {}
    for name, each in found.items():
        assert (each["unused"], each["tokenizer"]) == ([], load_merged.tokenize(tmp_path / name)), name
        original = load_file(architectures / name / "logits.safetensors")["logits"]
        errors[name] = (torch.tensor(each["logits"]) - original).abs().max().item()
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.slow
def test_transformers_4_57_builds_the_same_model_of_each_family_that_it_has(read_in_4_57, tmp_path):
    expected = {}
    # There, Apertus cannot be built on the meta device, and Mamba imports this environment's newer `kernels`.
    for model_type in sorted(FAMILIES.keys() - {"apertus", "mamba", "falcon_mamba"}):
        model = default_model(model_type)
        config = json.loads(model.config.to_json_string())
        expected[model_type] = {"parameters": sum(parameter.numel() for parameter in model.parameters())}
        if "rope_theta" in (rope := text_config(config).get("rope_parameters") or {}):
            rope["rope_theta"] = expected[model_type]["rope_theta"] = 123456.0
        text_config(config)["tie_word_embeddings"] = bool(model.all_tied_weights_keys)  # as the merge finds it
        adapt_config(config)
        (tmp_path / model_type).mkdir()
        (tmp_path / model_type / "config.json").write_text(json.dumps(config))
    found = read_in_4_57(tmp_path.iterdir())
    assert len(found) > 70
    assert {
        name: (each, expected[name]) for name, each in found.items() if not each.items() >= expected[name].items()
    } == {}


@pytest.mark.slow
def test_both_versions_read_each_kind_of_tokenizer_as_it_was_saved(read_in_4_57, smol_model, tmp_path):
    letters = {token: number for number, token in enumerate(["<unk>", "<s>", "</s>", *"▁Whatisuer127+?N.n"])}
    tokenizers = {
        "backend": transformers.TokenizersBackend.from_pretrained(smol_model),
        "gpt2": transformers.AutoTokenizer.from_pretrained(smol_model),
        "named": transformers.AutoTokenizer.from_pretrained(TOKENIZER, extra_special_tokens={"image_token": "<image>"}),
        "llama": transformers.LlamaTokenizer(letters, [], add_bos_token=True),
        "llama-bare": transformers.LlamaTokenizer(letters, [], add_bos_token=False, add_prefix_space=False),
        "gemma": transformers.GemmaTokenizer(dict(letters), [], bos_token="<s>", add_bos_token=True),
    }
    expected = {}
    for name, tokenizer in tokenizers.items():
        tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
        tokenizer.save_pretrained(folder := tmp_path / name)
        expected[name] = {"tokenizer": load_merged.tokenize(folder)}
        adapt_tokenizer(folder, folder)
        assert load_merged.tokenize(folder) == expected[name]["tokenizer"]
    assert read_in_4_57(tmp_path.iterdir()) == expected
