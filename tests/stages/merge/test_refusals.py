import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from trinity_ops.base.errors import OpsError
from trinity_ops.stages.merge.merge import merge
from trinity_ops.stages.merge.shards import open_shards

pytestmark = pytest.mark.lengthy


def rank(actor, number):
    return next(actor.glob(f"*_rank_{number}.pt"))


def swap(actor):
    first, second = rank(actor, 0), rank(actor, 1)
    first.rename(actor / "held")
    second.rename(first)
    (actor / "held").rename(second)


def flip_a_bit(tensor):
    data = bytearray(tensor.file.read_bytes())
    data[tensor.storage.region.start] ^= 1
    tensor.file.write_bytes(data)


def one_rank_of(state, **files):
    def replace(actor):
        for path in actor.glob("*.pt"):
            path.unlink()
        (actor / "huggingface").mkdir(exist_ok=True)
        for name in ("config.json", "tokenizer.json"):
            (actor / "huggingface" / name).write_text("{}")
        for name, settings in files.items():
            (actor / f"{name}.json").write_text(json.dumps(settings))
        torch.save(state, actor / "model_world_size_1_rank_0.pt")

    return replace


def config_with(**changes):
    def change(actor):
        config = actor / "huggingface/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))

    return change


def as_megatron(actor):
    for path in actor.glob("*.pt"):
        path.unlink()
    (actor / "dist_ckpt").mkdir()


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


ADAPTED = {
    "base_model.model.q.base_layer.weight": torch.zeros(2, 2),
    "base_model.model.q.lora_A.default.weight": torch.tensor([[3.0, 4.0]]),
    "base_model.model.q.lora_B.default.weight": torch.tensor([[1.0], [2.0]]),
}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda actor: rank(actor, 1).unlink(), r"rank_1\.pt is missing"),
        (lambda actor: os.truncate(rank(actor, 1), 5000), r"rank_1\.pt is cut short"),
        (lambda actor: shutil.copy(rank(actor, 0), rank(actor, 1)), r"rank_1\.pt was saved as"),
        (swap, "swapped or duplicated"),
        (lambda actor: flip_a_bit(open_shards(actor).tensors[-1]), r"rank_1\.pt is corrupt"),
        (lambda actor: (actor / "huggingface/tokenizer.json").unlink(), "no tokenizer.json.*--base-model"),
        (as_megatron, "is a Megatron checkpoint"),
        (config_with(num_hidden_layers=3), r"config\.json does not fit the weights: it has 3 layers"),
        (config_with(vocab_size=5000), r"embed_tokens\.weight \(5000, 64\), and they have it \(5003, 64\)"),
        (config_with(num_key_value_heads=2), "k_proj"),
        (config_with(model_type="llama"), r"q_proj\.bias absent"),
        (one_rank_of({"w": torch.tensor([1.0, float("nan")])}), r"rank_0\.pt has NaN or infinite values in w"),
        (one_rank_of({"w": torch.tensor([-float("inf")])}), "NaN or infinite values in w"),
        (one_rank_of({"w": torch.ones(2, 3).T}), "transposed"),
        (one_rank_of({"w": Calls(os.getcwd, ())}), r"asks for posix\.getcwd.*Nothing was run"),
        (one_rank_of({"w": Calls(getattr, ("", "format"))}), "attribute 'format', which is not allowed"),
        (one_rank_of(ADAPTED), r"lora_train_meta\.json is missing"),
        (one_rank_of(ADAPTED, lora_train_meta={"r": 1, "lora_alpha": 0}), "no rank and alpha above zero"),
        (one_rank_of(ADAPTED, lora_train_meta={"r": 2, "lora_alpha": 2}), "does not fit a weight"),
        (one_rank_of(ADAPTED | {"q.lora_magnitude_vector.default.weight": torch.ones(2)}), "Only plain LoRA"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_leaves_nothing(actor, tmp_path, damage, message):
    damage(actor)
    before = {path: path.read_bytes() for path in actor.rglob("*.*")}
    with pytest.raises(OpsError, match=message):
        merge(actor, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["actor"]
    assert before == {path: path.read_bytes() for path in actor.rglob("*.*")}


def test_loras_scale_is_alpha_over_rank(tmp_path):
    one_rank_of(ADAPTED, lora_train_meta={"r": 1, "lora_alpha": 2})(tmp_path)
    merge(tmp_path, tmp_path / "out")
    assert load_file(tmp_path / "out/model.safetensors")["q.weight"].tolist() == [[6, 8], [12, 16]]


def test_damage_in_a_replica_is_refused_too(saved, tmp_path):
    actor = shutil.copytree(saved / "hsdp/global_step_1/actor", tmp_path / "actor")
    flip_a_bit(open_shards(actor).tensors[-1])
    with pytest.raises(OpsError, match=r"rank_3\.pt is corrupt"):
        merge(actor, tmp_path / "out")


@pytest.mark.parametrize("layout", ["fsdp1", "sharded-tensor", "tensor-parallel", "hsdp"])
def test_a_duplicate_is_found_by_its_content_when_the_files_do_not_name_themselves(saved, tmp_path, layout):
    actor = shutil.copytree(saved / layout / "global_step_1/actor", tmp_path / "actor")
    data = rank(actor, 0).read_bytes()
    rank(actor, 1).write_bytes(data.replace(b"model_world_size", b"saved_via_buffer"))
    with pytest.raises(OpsError, match=r"rank_0\.pt and \S+rank_1\.pt hold the same piece"):
        merge(actor, tmp_path / "out")


def test_a_killed_merge_leaves_no_model_and_the_next_one_clears_up(actor, tmp_path):
    killed = (
        "import os, pathlib, sys; from trinity_ops.stages.merge import merge, values;"
        "values.blocks = lambda *_: os.kill(os.getpid(), 9); merge.merge(*map(pathlib.Path, sys.argv[1:]))"
    )
    assert subprocess.run([sys.executable, "-c", killed, actor, tmp_path / "made/out"]).returncode == -9
    assert {path.name for path in tmp_path.glob("made/**/*.*") if path.is_file()} == {"model.safetensors.unfinished"}
    merge(actor, tmp_path / "made/out")
    assert [path.name for path in tmp_path.glob("made/*")] == ["out"]


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_gives_an_error_or_the_same_model(tmp_path_factory, where, change):
    one_rank_of({"w": torch.arange(6.0).reshape(2, 3)})(actor := tmp_path_factory.mktemp("fuzz"))
    data = bytearray(rank(actor, 0).read_bytes())
    data[int(where * len(data))] ^= change
    rank(actor, 0).write_bytes(data)
    try:
        merge(actor, actor / "out", "keep")
    except OpsError as error:
        assert "rank_0.pt" in str(error), error
    else:
        assert load_file(actor / "out/model.safetensors")["w"].tolist() == [[0, 1, 2], [3, 4, 5]]
