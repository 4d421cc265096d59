"""Print what this environment's transformers makes of some model folders: python load_merged.py FOLDER...

It imports nothing of ours, so that it runs under any version. A folder with no weights has only its config read.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

TOKENS = torch.arange(5, 53)[None] * 3 % 300
TEXT = "<|im_start|>user\n What is 12 + 7?<|im_end|> Nineteen."


def load_model(folder):
    config = json.loads((folder / "config.json").read_text())
    kind = transformers.AutoModelForCausalLM
    if "auto_map" not in config:
        kind = getattr(transformers, config["architectures"][0])
    remote = {"trust_remote_code": True} if "auto_map" in config else {}
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **remote)
    with torch.no_grad():
        logits = model.eval()(input_ids=TOKENS).logits
    return logits, sorted(str(key) for keys in report.values() for key in keys if "v_head" not in key)


def tokenize(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = dict(tokenizer(TEXT))
    named = {key: getattr(tokenizer, key, None) for key in ("eos_token", "pad_token", "image_token", "padding_side")}
    return (
        encoded | named | {"special": sorted(tokenizer.all_special_ids), "text": tokenizer.decode(encoded["input_ids"])}
    )


def outline(folder):
    """Return the size and the rope theta of the model that a config describes."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    theta = getattr(config.get_text_config(), "rope_theta", None)
    return {"rope_theta": theta, "parameters": sum(parameter.numel() for parameter in model.parameters())}


def describe(folder):
    found = {}
    if (folder / "tokenizer.json").exists():
        found["tokenizer"] = tokenize(folder)
    if (folder / "model.safetensors").exists():
        logits, found["unused"] = load_model(folder)
        found["logits"] = logits.tolist()
    elif (folder / "config.json").exists():
        found |= outline(folder)
    return found


if __name__ == "__main__":
    results = {}
    for name in sys.argv[1:]:
        config = Path(name, "config.json")
        if config.exists() and json.loads(config.read_text())["model_type"] not in transformers.CONFIG_MAPPING:
            continue
        try:
            results[name] = describe(Path(name))
        except Exception as error:
            results[name] = {"error": repr(error)}
    print(json.dumps({"version": transformers.__version__, "folders": results}))
