import json

from trinity_ops import shipped


def lm_eval_on_made_up_data(benchmarks_dir):
    """The shipped recipe as it is, run in a folder where `openai/gsm8k` is a few sums and not the hub's data."""
    data = benchmarks_dir / "data/openai/gsm8k"
    data.mkdir(parents=True)
    for split, second in (("train", 1), ("test", 2)):
        rows = ({"question": f"{first}+{second}?", "answer": f"#### {first + second}"} for first in range(8))
        (data / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = [{"split": split, "path": f"{split}.jsonl"} for split in ("train", "test")]
    (data / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'main', 'data_files': files}])}\n---\n"
    )
    recipe = (shipped.RECIPES / "lm_eval_gsm8k.yaml").read_text()
    (benchmarks_dir / "lm_eval_gsm8k.yaml").write_text(f"{recipe}folder: data\n")
