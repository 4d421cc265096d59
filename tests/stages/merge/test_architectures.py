import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.architectures import CASES, MERGED, REFUSED, merge_case
from tests.support.load_merged import load_model, tokenize
from tests.support.nights import finished_run
from trinity_ops.base import models
from trinity_ops.base.errors import OpsError
from trinity_ops.config.checkpoint_options import CheckpointOptions
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.configure.checkpoint import add_checkpoint, gather_weights
from trinity_ops.stages.merge import safetensors_writer, values
from trinity_ops.stages.merge.merge import merge

pytestmark = pytest.mark.lengthy


def copy_of(architectures, name, tmp_path, **changes):
    """Return the policy's folder in a copy of a case. A dict among `changes` is added to that part of the config."""
    folder = shutil.copytree(architectures / name / "run", tmp_path / "run") / CASES[name].folder
    if changes:
        config = models.model_config(folder / "huggingface")
        config |= {key: config.get(key, {}) | new if isinstance(new, dict) else new for key, new in changes.items()}
        (folder / "huggingface/config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", MERGED)
def test_a_merge_is_what_save_pretrained_writes(architectures, tmp_path, name):
    result = merge_case(architectures, name, out := tmp_path / "out")
    merged, original = (load_file(each / "model.safetensors") for each in (out, architectures / name / "original"))
    if "gemma3" in name:  # as published, which vLLM and transformers 4 need
        original = {key.replace("vision_tower.", "vision_tower.vision_model."): each for key, each in original.items()}
    if "vl_moe" in name:  # likewise
        original |= {key: each.transpose(1, 2) for key, each in original.items() if ".experts." in key}
    exactly = {"rtol": 0, "atol": 1e-6 if CASES[name].lora else 0}
    torch.testing.assert_close({key: each.float() for key, each in merged.items()}, original, **exactly)
    assert (result["step"], result["tensors"]) == (1, len(original))

    logits, unused = load_model(out)
    torch.testing.assert_close(
        logits, load_file(architectures / name / "logits.safetensors")["logits"], rtol=0, atol=1e-4
    )
    assert unused == []
    assert {file: (out / file).read_text() for file in CASES[name].files} == CASES[name].files


def test_transformers_5_reads_the_tokenizer_as_it_saved_it(architectures, tmp_path):
    merge_case(architectures, "rope_theta", tmp_path)
    assert tokenize(tmp_path) == tokenize(architectures / "rope_theta/run/global_step_1/actor/huggingface")


@pytest.mark.parametrize("elements", [1, 40, 200])
@pytest.mark.parametrize(
    "name", ["qwen3_moe_by_columns", "qwen3_vl_moe", "mixtral_lora_only", "vl_lora_convolution", "torchtitan_llama"]
)
def test_the_size_of_blocks_and_files_changes_nothing(architectures, tmp_path, monkeypatch, name, elements):
    merge_case(architectures, name, tmp_path / "whole")
    monkeypatch.setattr(values, "BLOCK_ELEMENTS", elements)
    monkeypatch.setattr(safetensors_writer, "MAX_FILE_BYTES", 20_000)
    merge_case(architectures, name, tmp_path / "small")
    files = models.read_settings(tmp_path / "small" / models.INDEX_FILE)["weight_map"]
    contents = {file: load_file(tmp_path / "small" / file) for file in set(files.values())}
    small = {key: contents[file][key] for key, file in files.items()}
    torch.testing.assert_close(small, load_file(tmp_path / "whole/model.safetensors"))


def test_only_the_routers_stay_in_float32(architectures, tmp_path):
    merge_case(architectures, "glm4_moe_fp32_bias", tmp_path)
    exact = {name for name, tensor in models.stored_tensors(tmp_path).items() if tensor.code == "F32"}
    assert exact == {"model.layers.1.mlp.gate.weight", "model.layers.1.mlp.gate.e_score_correction_bias"}
    assert models.model_config(tmp_path)["dtype"] == "bfloat16"


@pytest.mark.parametrize("name", REFUSED)
def test_a_config_from_before_the_embedding_grew_is_refused(architectures, tmp_path, name):
    with pytest.raises(OpsError, match=r"embed_tokens\.weight \(384, 16\), and they have it \(391, 16\)"):
        merge_case(architectures, name, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3_moe", {"num_local_experts": 8}, r"it has 8 experts, and model\.layers\.0\.mlp\.experts has 4"),
        ("qwen3_moe", {"moe_intermediate_size": 4}, r"experts\.0\.gate_proj\.weight \(4, 16\)"),
        ("qwen3_vl_moe", {"text_config": {"num_local_experts": 8}}, "it has 8 experts"),
        ("gemma3", {"text_config": {"num_hidden_layers": 3}}, "it has 3 layers"),
        ("gemma3", {"vision_config": {"patch_size": 4}}, "a patch_size of 4"),
        ("qwen3_vl", {"text_config": {"num_key_value_heads": 2}}, "k_proj"),
        ("qwen3_vl", {"vision_config": {"intermediate_size": 9}}, "intermediate_size of 9"),
        ("qwen25_vl", {"vision_config": {"depth": 2}}, "its vision tower has 2 layers"),
        ("qwen25_vl", {"vision_config": {"hidden_size": 32}}, "a hidden_size of 32"),
        ("qwen25_vl", {"vision_config": {"out_hidden_size": 32}}, "out_hidden_size of 32"),
        ("qwen3_moe", {"model_type": "kimi_linear"}, "of type 'kimi_linear'.*--base-model"),
        ("qwen3_moe", {"model_type": "mine", "auto_map": {"AutoModel": "mine.Mine"}}, "of type 'mine'"),
        ("remote_code", {"model_type": "nemotron_h"}, "of type 'nemotron_h'"),
    ],
)
def test_a_config_that_misfits_or_has_no_rules_is_refused(architectures, tmp_path, name, changes, message):
    with pytest.raises(OpsError, match=message):
        merge(copy_of(architectures, name, tmp_path, **changes), tmp_path / "out")


def test_a_model_with_no_rules_merges_if_it_has_its_base_models_names(architectures, tmp_path):
    base = str(architectures / "nemo_rl/base")
    with pytest.raises(OpsError, match=r"base has no model\.layers\.0\.mlp\.experts\.gate_up_proj"):
        merge(copy_of(architectures, "qwen3_moe", tmp_path / "a", model_type="new"), tmp_path / "out", "keep", base)
    base = architectures / "torchtitan_llama/base"
    merge(copy_of(architectures, "llama3", tmp_path / "b", model_type="new"), tmp_path / "out", "keep", str(base))
    assert models.weights_digest(tmp_path / "out") == models.weights_digest(base)


def test_remote_code_keeps_its_own_names(architectures, tmp_path):
    merge(copy_of(architectures, "remote_code", tmp_path, model_type="mine"), tmp_path / "out", "keep")
    assert models.weights_digest(tmp_path / "out") == models.weights_digest(architectures / "remote_code/original")


def test_pefts_own_doubling_of_a_fused_adapter_is_no_rank_pattern(architectures, tmp_path):
    actor = copy_of(architectures, "moe_lora_all_linear", tmp_path)
    (settings := actor / "lora_adapter/adapter_config.json").parent.mkdir()
    settings.write_text(
        json.dumps({"rank_pattern": {r".*\.gate_up_proj": 4}, "alpha_pattern": {r".*\.gate_up_proj": 8}})
    )
    merge_case(architectures, "moe_lora_all_linear", tmp_path / "out")
    merge(actor, tmp_path / "out", "keep")
    settings.write_text(json.dumps({"rank_pattern": {r".*\.gate_up_proj": 4}}))
    with pytest.raises(OpsError, match="sets rank_pattern"):
        merge(actor, tmp_path / "other")


def test_a_model_with_fused_experts_is_rewritten_before_it_is_served(architectures, tmp_path):
    base = architectures / "nemo_rl/base"
    fused = shutil.copytree(base, tmp_path / "fused")
    save_file(CASES["nemo_rl"].model().state_dict(), fused / "model.safetensors")
    for model in (fused, base):
        wanted = CheckpointOptions(checkpoint=str(model), benchmarks=["gsm8k"])
        served = tmp_path / "run" / gather_weights(wanted, RunFolder(tmp_path / "run"), "keep", None)["model"].folder
        assert models.weights_digest(served) == models.weights_digest(base)
    assert served == base


def flip_a_value(weights):
    data = bytearray((weights / "__1_0.distcp").read_bytes())
    data[data.index(b"archive/data/0") + 200] ^= 1
    (weights / "__1_0.distcp").write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: (weights / ".metadata").unlink(), r"\.metadata is missing"),
        (lambda weights: os.truncate(weights / ".metadata", 500), r"\.metadata is cut short"),
        (lambda weights: (weights / "__1_0.distcp").unlink(), r"__1_0\.distcp is missing"),
        (lambda weights: os.truncate(weights / "__1_0.distcp", 5000), r"__1_0\.distcp is cut short"),
        (flip_a_value, r"__1_0\.distcp is corrupt"),
        (lambda weights: (weights / "common.pt").touch(), "is a Megatron checkpoint"),
        (lambda weights: (weights.parents[1] / "config.yaml").write_text("["), r"Cannot read.*config\.yaml"),
        (lambda weights: (weights.parents[1] / "config.yaml").unlink(), r"no config\.json.*--base-model"),
    ],
)
def test_a_bad_distributed_checkpoint_is_refused(architectures, tmp_path, damage, message):
    damage(copy_of(architectures, "nemo_rl", tmp_path))
    with pytest.raises(OpsError, match=message):
        merge(tmp_path / "run", tmp_path / "out")


def test_a_nemo_rl_run_gives_its_latest_whole_step_with_its_own_overrides(architectures, tmp_path):
    step = copy_of(architectures, "nemo_rl", tmp_path).parents[1]
    with (step / "config.yaml").open("a") as config:
        config.write("  hf_config_overrides: {max_position_embeddings: 77}\n")
    for name in ("step_10", "step_11", "tmp_step_12"):
        shutil.copytree(step, step.with_name(name))
    (tmp_path / "run/step_11/policy/weights/.metadata").unlink()
    for named in ("", "step_10", "step_10/policy", "step_10/policy/weights"):
        assert merge(tmp_path / "run" / named, tmp_path / "out")["step"] == 10
    assert models.model_config(tmp_path / "out")["max_position_embeddings"] == 77


def test_a_checkpoints_tokenizer_is_not_mixed_with_its_base_models(architectures, tmp_path):
    base = shutil.copytree(architectures / "nemo_rl/base", tmp_path / "base")
    (base / "special_tokens_map.json").write_text('{"eos_token": "<|im_start|>"}')
    merge(architectures / "nemo_rl/run", tmp_path / "out", base_model=str(base))
    assert tokenize(tmp_path / "out") == tokenize(architectures / "nemo_rl/run/step_1/policy/tokenizer")


@pytest.mark.parametrize("name", ["qwen25_vl", "trl_value_head"])
def test_a_vision_model_is_served_within_its_context_and_its_critic_not_at_all(architectures, tmp_path, name):
    folder = copy_of(architectures, name, tmp_path, text_config={"max_position_embeddings": 100})
    run = finished_run(tmp_path / "night", 0)
    run.plan.profile = "gpu"
    shutil.rmtree(run.folder.model)
    wanted = CheckpointOptions(checkpoint=str(folder), benchmarks=["gsm8k"])
    if name == "trl_value_head":
        with pytest.raises(OpsError, match="is a critic"):
            add_checkpoint(run, wanted)
    else:
        add_checkpoint(run, wanted)
        assert run.require_server().max_model_len == 100


def test_torchtitan_needs_the_config_of_a_model_that_it_has(architectures, tmp_path):
    with pytest.raises(OpsError, match="torchtitan's names, and the config is of type 'mixtral'"):
        merge(architectures / "torchtitan_moe/run", tmp_path, base_model=str(architectures / "mixtral_lora_only/base"))
