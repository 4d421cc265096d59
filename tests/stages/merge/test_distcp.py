import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from trinity_ops.base.errors import OpsError
from trinity_ops.stages.merge.merge import merge

pytestmark = [pytest.mark.lengthy, pytest.mark.filterwarnings("ignore:torch.distributed is")]

MODEL = {"w": torch.arange(6.0).reshape(2, 3), "count": torch.tensor(7)}
OPTIMIZER = {"state": {"w": {"exp_avg": torch.ones(2, 3)}}, "param_groups": [{"lr": 0.1}]}


def save(folder, state):
    dcp.save(state, checkpoint_id=folder, no_dist=True)
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_text("{}")
    return folder


@pytest.mark.parametrize(
    "state",
    [
        MODEL | {"optimizer": OPTIMIZER},
        {"model": MODEL, "optimizer": OPTIMIZER, "step": torch.tensor(3)},
        {"app": {"model": MODEL, "optim": OPTIMIZER}},
    ],
)
def test_the_model_is_found_among_the_rest_of_the_state(tmp_path, state):
    merge(save(tmp_path / "saved", state), tmp_path / "out", "keep")
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), MODEL)


@pytest.mark.parametrize(
    ("state", "parts"),
    [({"optim": OPTIMIZER}, r"optim\.state"), ({"a": {"model": MODEL}, "b": {"model": MODEL}}, r"a\.model, b\.model")],
)
def test_a_folder_with_no_model_or_two_is_refused(tmp_path, state, parts):
    with pytest.raises(OpsError, match=f"does not hold one model, but {parts}"):
        merge(save(tmp_path / "saved", state), tmp_path / "out")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return save(tmp_path_factory.mktemp("whole"), {"model": {"w": MODEL["w"]}})


@given(st.sampled_from([".metadata", "__0_0.distcp"]), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_gives_an_error_or_the_same_values(whole, tmp_path_factory, file, where, change):
    folder = shutil.copytree(whole, tmp_path_factory.mktemp("fuzz") / "saved")
    data = bytearray((folder / file).read_bytes())
    data[int(where * len(data))] ^= change
    (folder / file).write_bytes(data)
    try:
        merge(folder, folder / "out", "keep")
    except OpsError as error:
        assert str(folder) in str(error)
    else:  # the index has no checksum, so a name can change
        assert [each.tolist() for each in load_file(folder / "out/model.safetensors").values()] == [MODEL["w"].tolist()]
