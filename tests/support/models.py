import shutil

import torch
import transformers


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
