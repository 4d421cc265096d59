import copy
import shutil

import torch
import transformers

LACKING_DEFAULTS = {
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    **{
        name: {"text_config": {"rope_parameters": {"rope_type": "default", "mrope_section": [16, 24, 24]}}}
        for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
    },
    "nemotron": {"num_key_value_heads": 8},
    **{name: {"head_dim": 128} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
}


def tiny_qwen(vocabulary, tied=True, critic=False, seed=0, **sizes):
    """Sizes that leave a remainder on most numbers of ranks, and weights so random that a misplaced shard shows."""
    tiny = {"hidden_size": 64, "intermediate_size": 101, "num_hidden_layers": 2}
    tiny |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512}
    config = transformers.Qwen2Config(
        vocab_size=vocabulary, tie_word_embeddings=tied, architectures=["Qwen2ForCausalLM"], **tiny | sizes
    )
    if critic:
        config.num_labels = 1
    model = (transformers.Qwen2ForTokenClassification if critic else transformers.Qwen2ForCausalLM)(config)
    torch.manual_seed(seed)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.1)
    return model


def qwen_moe_1b():
    sizes = {"hidden_size": 1024, "num_hidden_layers": 8, "num_attention_heads": 16, "num_key_value_heads": 4}
    sizes |= {"num_experts": 64, "moe_intermediate_size": 512, "tie_word_embeddings": True}
    return transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(architectures=["Qwen3MoeForCausalLM"], **sizes))


def copy_tokenizer(source, folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)


def save_tiny_model(folder, tokenizer):
    tiny_qwen(vocabulary=49152).save_pretrained(folder)
    copy_tokenizer(tokenizer, folder)
    return folder


def save_tiny_step(run, step, tokenizer):
    """A checkpoint as verl saves it on one GPU, with other weights at each step."""
    model, actor = tiny_qwen(vocabulary=49152, seed=step), run / f"global_step_{step}" / "actor"
    model.config.save_pretrained(actor / "huggingface")
    copy_tokenizer(tokenizer, actor / "huggingface")
    torch.save(model.state_dict(), actor / "model_world_size_1_rank_0.pt")
    return actor


def default_model(model_type):
    """Return a family's text-generating model on the meta device, with its default sizes but few layers and experts."""
    from transformers.models.auto import modeling_auto as auto

    classes = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    kind = getattr(transformers, classes[model_type])
    config = kind.config_class(architectures=[kind.__name__], **copy.deepcopy(LACKING_DEFAULTS.get(model_type, {})))
    text = config.get_text_config()
    if isinstance(vars(text).get("num_hidden_layers"), int) and not model_type.startswith("gemma4"):
        layers = text.num_hidden_layers
        text.num_hidden_layers = min(layers, 4)
        for key, value in vars(text).items():
            if isinstance(value, list) and len(value) == layers:
                setattr(text, key, value[:4])
    for key in vars(text).keys() & {"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"}:
        if isinstance(getattr(text, key), int):
            setattr(text, key, min(getattr(text, key), 16))
    with torch.device("meta"):
        return kind(config)
