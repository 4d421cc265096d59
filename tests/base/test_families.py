"""Each family's rules, beside what the installed transformers does with a model of it."""

import json
import re
from pathlib import Path

import pytest
import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto as auto

from tests.support.models import default_model
from trinity_ops.base.errors import OpsError
from trinity_ops.base.families import FAMILIES, RENAMED_WITHOUT_RULES, family_of
from trinity_ops.base.readers.element_types import ELEMENT_TYPES
from trinity_ops.base.readers.pickles import Region
from trinity_ops.base.readers.torch_archive import Storage, Tensor
from trinity_ops.stages.merge import architecture, layout, transformers_4
from trinity_ops.stages.merge.rank_files import held_whole
from trinity_ops.stages.merge.shards import Weight, saved_shapes


def as_weight(parameter):
    """Tied parameters are one object, and so get one checksum."""
    storage = Storage(Region(Path(), 0, 0), ELEMENT_TYPES["float32"], crc=id(parameter))
    return Weight(tuple(parameter.shape), storage.dtype, [held_whole(Tensor(storage, tuple(parameter.shape)))])


@pytest.mark.lengthy
@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_family_is_laid_out_as_save_pretrained_does_it(model_type):
    model = default_model(model_type)
    config = json.loads(model.config.to_json_string())
    state, family = model.state_dict(keep_vars=True), family_of(config)
    weights = layout.renamed({name: as_weight(each) for name, each in state.items()}, family.name_on_disk)
    weights = layout.lay_out_experts(weights, config)
    architecture.fit_config_to_weights(config, weights, Path("config.json"))

    saved = {name: each.detach() for name, each in state.items() if name not in model.all_tied_weights_keys}
    expected = {name: tuple(each.shape) for name, each in revert_weight_conversion(model, saved).items()}
    # The two ways in which a published model differs from a fresh one. Other tests load both.
    shapes = {name.replace("tower.vision_model.", "tower."): shape for name, shape in saved_shapes(weights).items()}
    if family.experts_transposed:
        expected |= {name: (s[0], s[2], s[1]) for name, s in expected.items() if ".experts." in name}
    assert shapes == expected
    # A default config may leave out a family's experts, so look at its rules too.
    rules = get_model_conversion_mapping(model, add_legacy=False)
    assert any("experts.*" in pattern for rule in rules for pattern in rule.source_patterns) == bool(family.experts)
    assert any(".experts.0." in name for name in shapes) == bool(family.experts)
    assert all(family.name_on_disk(name) == name for name in saved_shapes(weights))

    in_float32 = model._get_dtype_plan(torch.bfloat16)
    for name in state:
        kept = any(re.search(part, name) for part in in_float32) or name.endswith(("correction_bias", "expert_bias"))
        assert family.keeps_float32(family.name_on_disk(name)) == kept, name

    plain = model.config.get_text_config()
    transformers_4.adapt_config(config)
    adapted = type(model.config).from_dict(config).get_text_config()
    for key in ("rope_parameters", "layer_types"):
        assert getattr(adapted, key, None) == getattr(plain, key, None)


@pytest.mark.slow
def test_every_other_type_that_transformers_renames_is_named():
    others = (auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES).keys()
    renamed = set()
    for model_type in others - FAMILIES.keys():
        try:
            model = default_model(model_type)
        except Exception:  # some have no complete default config
            continue
        if revert_weight_conversion(model, model.state_dict()).keys() != model.state_dict().keys():
            renamed.add(model.config.model_type)
    assert renamed - FAMILIES.keys() == RENAMED_WITHOUT_RULES


def test_a_model_that_could_not_be_merged_is_known_before_training(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_moe"}')
    layout.check_can_merge(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "nemotron_h"}')
    with pytest.raises(OpsError, match="of type 'nemotron_h'"):
        layout.check_can_merge(tmp_path)


def test_a_wrapper_has_no_rules_for_a_language_model_that_needs_its_own():
    assert family_of({"model_type": "llava", "text_config": {"model_type": "qwen2"}}) == FAMILIES["llava"]
    assert family_of({"model_type": "llava", "text_config": {"model_type": "mixtral"}}) is None
    assert family_of({"model_type": ["qwen2"]}) is None
