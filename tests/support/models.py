import shutil

import torch
import transformers


def tiny_qwen(vocabulary, tied=True):
    """Sizes that leave a remainder on most numbers of ranks, and weights so random that a misplaced shard shows."""
    config = transformers.Qwen2Config(
        vocab_size=vocabulary,
        hidden_size=64,
        intermediate_size=101,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=512,
        tie_word_embeddings=tied,
        architectures=["Qwen2ForCausalLM"],
    )
    model = transformers.Qwen2ForCausalLM(config)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.1)
    return model


def save_tiny_model(folder, tokenizer):
    tiny_qwen(vocabulary=49152).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer / name, folder / name)
    return folder
