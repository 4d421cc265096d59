import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.support.command import ROOT
from tests.support.save_checkpoints import LAYOUTS
from trinity_ops.checkpoints.merge import merge
from trinity_ops.errors import OpsError
from trinity_ops.models import weights_digest


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    subprocess.run([sys.executable, "-m", "tests.support.save_checkpoints", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture
def actor(saved, tmp_path):
    return shutil.copytree(saved / "untied/global_step_1/actor", tmp_path / "actor")


def rank(actor, number):
    return actor / f"model_world_size_2_rank_{number}.pt"


def assert_bit_equal(source, out, dtype):
    truth, merged = load_file(source / "truth.safetensors"), load_file(out / "model.safetensors")
    config = json.loads((out / "config.json").read_text())
    if config["tie_word_embeddings"]:
        del truth["lm_head.weight"]
    assert merged.keys() == truth.keys()
    assert config["dtype"] == ("float32" if dtype == "keep" else dtype)
    for name, expected in truth.items():
        if dtype == "bfloat16" and expected.is_floating_point():
            expected = expected.bfloat16()
        assert merged[name].dtype == expected.dtype and torch.equal(merged[name], expected), name


@pytest.mark.parametrize("dtype", ["keep", "bfloat16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_merge_is_bit_equal_with_the_truth(saved, tmp_path, layout, dtype):
    merge(saved / layout / "global_step_1", tmp_path / "out", dtype)
    assert_bit_equal(saved / layout, tmp_path / "out", dtype)


@pytest.mark.parametrize("name", ["torch26-fsdp1", "torch26-fsdp2", "torch213-fsdp2"])
def test_files_of_other_torch_versions(shared, tmp_path, name):
    merge(shared / "checkpoints" / name / "global_step_1/actor", tmp_path / "out", "keep")
    assert_bit_equal(shared / "checkpoints" / name, tmp_path / "out", "keep")


def test_transformers_loads_it_with_the_tied_head(saved, tmp_path):
    merge(saved / "columns/global_step_1", tmp_path / "out")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert torch.equal(
        model.lm_head.weight, load_file(saved / "columns/truth.safetensors")["lm_head.weight"].bfloat16()
    )


def test_a_real_head_survives_a_config_that_says_tied(actor, tmp_path):
    config = actor / "huggingface/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    merge(actor, tmp_path / "out")
    assert "lm_head.weight" in load_file(tmp_path / "out/model.safetensors")
    assert json.loads((tmp_path / "out/config.json").read_text())["tie_word_embeddings"] is False


def test_stale_weights_beside_the_config_are_ignored(saved, actor, tmp_path):
    save_file({"stale": torch.zeros(1)}, actor / "huggingface/model-00001-of-00001.safetensors")
    (actor / "huggingface/model.safetensors.index.json").write_text("{}")
    merge(actor, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "config.json",
        "tokenizer.json",
        "model.safetensors",
    }


def swap(actor):
    rank(actor, 0).rename(actor / "held")
    rank(actor, 1).rename(rank(actor, 0))
    (actor / "held").rename(rank(actor, 1))


def flip_a_bit(actor):
    data = bytearray(rank(actor, 1).read_bytes())
    data[len(data) // 4] ^= 1
    rank(actor, 1).write_bytes(data)


def one_rank_of(state):
    def replace(actor):
        for number in (0, 1):
            rank(actor, number).unlink()
        torch.save(state, actor / "model_world_size_1_rank_0.pt")

    return replace


class RunsACommand:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda actor: rank(actor, 1).unlink(), r"rank_1\.pt is missing"),
        (lambda actor: os.truncate(rank(actor, 1), 5000), r"rank_1\.pt is cut short"),
        (lambda actor: shutil.copy(rank(actor, 0), rank(actor, 1)), r"rank_1\.pt was saved as"),
        (swap, "swapped or duplicated"),
        (flip_a_bit, r"rank_1\.pt is corrupt"),
        (lambda actor: (actor / "huggingface/tokenizer.json").unlink(), "no tokenizer.json.*--base-model"),
        (one_rank_of({"w": torch.tensor([1.0, float("nan")])}), "NaN or infinite values in w"),
        (one_rank_of({"w": torch.tensor([-float("inf")])}), "NaN or infinite values in w"),
        (one_rank_of({"w": RunsACommand()}), r"asks for posix\.getcwd.*Nothing was run"),
        (one_rank_of({"q.lora_A.weight": torch.ones(1)}), "LoRA"),
        (one_rank_of({"score.weight": torch.ones(1)}), "is a critic"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_leaves_nothing(actor, tmp_path, damage, message):
    damage(actor)
    with pytest.raises(OpsError, match=message):
        merge(actor, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["actor"]


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_gives_an_error_or_the_same_model(tmp_path_factory, where, change):
    actor = tmp_path_factory.mktemp("fuzz")
    (actor / "huggingface").mkdir()
    for name in ("config.json", "tokenizer.json"):
        (actor / "huggingface" / name).write_text("{}")
    torch.save({"w": torch.arange(6.0).reshape(2, 3)}, file := actor / "model_world_size_1_rank_0.pt")
    data = bytearray(file.read_bytes())
    data[int(where * len(data))] ^= change
    file.write_bytes(data)
    try:
        merge(actor, actor / "out", "keep")
    except OpsError as error:
        assert file.name in str(error)
    else:
        assert load_file(actor / "out/model.safetensors")["w"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_merge_can_be_repeated_but_overwrites_nothing(saved, actor, tmp_path):
    merge(actor, tmp_path / "out")
    digest = weights_digest(tmp_path / "out")
    merge(actor, tmp_path / "out")
    with pytest.raises(OpsError, match="holds something else"):
        merge(saved / "uneven/global_step_1", tmp_path / "out")
    assert weights_digest(tmp_path / "out") == digest


def test_the_digest_ignores_how_weights_are_split_into_files(tmp_path):
    a, b = torch.ones(3), torch.zeros(2, 2)
    for folder, files in {
        "one": [{"a": a, "b": b}],
        "two": [{"b": b}, {"a": a}],
        "other": [{"a": a, "b": b + 1}],
    }.items():
        (tmp_path / folder).mkdir()
        for index, tensors in enumerate(files):
            save_file(tensors, tmp_path / folder / f"{index}.safetensors")
    assert weights_digest(tmp_path / "one") == weights_digest(tmp_path / "two") != weights_digest(tmp_path / "other")
