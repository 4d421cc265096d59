import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from trinity_ops.base.errors import OpsError
from trinity_ops.stages.serve.swap import check_swaps_are_whole

HEAD, EXPERT = "lm_head.weight", "model.layers.0.mlp.experts.0.down_proj.weight"
FUSED = "model.layers.0.mlp.experts.down_proj"


def save(folder, names, **config):
    folder.mkdir()
    save_file({name: np.zeros(1) for name in names}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen3_moe", "num_hidden_layers": 1} | config))
    return folder


@pytest.mark.parametrize(
    ("names", "config", "message"),
    [
        ([HEAD, FUSED], {}, r"has its experts fused.*trinity-ops merge"),
        ([EXPERT], {}, "tie_word_embeddings is True and False"),
        ([HEAD, EXPERT], {"tie_word_embeddings": True}, "tie_word_embeddings is True and False"),
        ([HEAD, EXPERT], {"num_hidden_layers": 2}, "num_hidden_layers is 2 and 1"),
        ([HEAD, EXPERT], {"model_type": "olmoe"}, "model_type is olmoe and qwen3_moe"),
    ],
)
def test_weights_that_a_swap_would_load_only_in_part_are_refused(tmp_path, names, config, message):
    trained = save(tmp_path / "trained", [HEAD, EXPERT], tie_word_embeddings=False)
    with pytest.raises(OpsError, match=message):
        check_swaps_are_whole({"base": save(tmp_path / "base", names, **config), "trained": trained})


def test_a_published_base_may_have_fused_experts_that_vllm_reads_and_more_tensors(tmp_path):
    base = save(tmp_path / "base", [FUSED, HEAD, "mtp.fc.weight"], model_type="qwen3_5_moe")
    trained = save(tmp_path / "trained", [EXPERT], model_type="qwen3_5_moe", tie_word_embeddings=True)
    check_swaps_are_whole({"base": base, "trained": trained})
    with pytest.raises(OpsError, match="model_type"):
        check_swaps_are_whole({"base": base, "trained": save(tmp_path / "other", [EXPERT])})
