import asyncio
import json
import shutil

import pytest
import torch
from transformers import AutoTokenizer
from trinity.buffer.operators.experience_operator import create_operators
from trinity.common.experience import EID, Experience
from trinity.common.models.utils import tokenize_and_mask_messages_default

from tests.support.plans import countdown
from trinity_ops.records.run_folder import RunFolder
from trinity_ops.stages.analyze.analyze import analyze_dumps
from trinity_ops.stages.analyze.dumps import open_dump
from trinity_ops.trinity_adapter import config_file
from trinity_ops.trinity_adapter.validation import check_config

LIMIT, STOP = 4, 2


@pytest.fixture
def record(tmp_path, tiny_model):
    """Passes experiences through the first operator of the config that training is launched with."""

    def recorded(experiences, model=tiny_model):
        overrides = {
            "model.max_response_tokens": LIMIT,
            "data_processor.experience_pipeline.operators": [{"name": "reward_filter"}],
        }
        plan, folder = countdown(model_path=str(model), overrides=overrides), RunFolder(tmp_path)
        folder.trinity_config.write_text(config_file.render(plan, folder, config_file.recording_settings(plan, folder)))
        pipeline = check_config(folder.trinity_config).data_processor.experience_pipeline
        ours, _, users = pipeline.operators
        assert users.name == "reward_filter" and not pipeline.save_input  # or each episode would be written twice
        before = Experience.serialize_many(experiences)
        passed_on, _ = asyncio.run(create_operators([ours])[0].process(experiences))
        assert Experience.serialize_many(passed_on) == before
        return analyze_dumps(folder.dumps())["training"]

    return recorded


def generated(run, *reply):
    return Experience(eid=EID(run=run), tokens=[9, 9, *reply], prompt_length=2, response_text="text", reward=1.0)


def converted(model, *replies, **more):
    """An experience as `process_messages_to_experience` makes it: tokens and a mask, and no text."""
    messages = []
    for reply in replies:
        messages += [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": reply}]
    made = tokenize_and_mask_messages_default(AutoTokenizer.from_pretrained(model), messages)
    mask = made["assistant_masks"][0]
    prompt = int(torch.argmax(mask))
    return Experience(tokens=made["input_ids"][0], prompt_length=prompt, action_mask=mask[prompt:], reward=1.0, **more)


def test_a_reply_is_cut_off_when_it_reaches_the_limit_without_a_stop_token(record):
    found = record([generated(0, 7, 7, 7, 7), generated(1, 7, 7, 7, STOP), generated(2, STOP)])
    assert (found.facts()["Ran into a length limit"], found.turns.success) == ("1 of 3 (33.3%)", {1: 3})
    found = record([generated(3, 7, 7)])  # a stop string, or the workflow's own limit
    assert found.facts()["Ran into a length limit"] == "at least 1 of 4 (25.0%); unknown for 1"


@pytest.mark.parametrize(("last", "truncated"), [("Up", None), ("Up and then down", 1)])
def test_a_conversation_has_its_turns_and_its_transcript(record, tiny_model, last, truncated):
    found = record([converted(tiny_model, "Left", last)])
    assert (found.turns.success, found.all_successes_on_turn_one, found.truncated) == ({2: 1}, False, truncated)
    (_, asked), first, _, second = found.examples[0].messages
    assert "Go on." in asked and [first, second] == [("assistant", "Left"), ("assistant", last)]


def test_the_turns_that_a_thinking_template_leaves_in_the_prompt_count(record, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "thinker")
    settings = json.loads((model / "tokenizer_config.json").read_text())
    (model / "chat_template.jinja").write_text("{# <think> #}" + settings["chat_template"])
    experience = converted(model, "Left", "Up", "Down")
    assert experience.action_mask.all()
    assert record([experience], model).turns.success == {3: 1}


def test_a_conversation_that_lost_its_end_has_unknown_turns(record, tiny_model):
    found = record([converted(tiny_model, "Left", truncate_status="response_truncated")])
    assert (found.turns_unknown, found.truncated) == (1, 1)


def test_without_a_tokenizer_the_episodes_are_still_written(record, tiny_model, monkeypatch):
    experience = converted(tiny_model, "Left", "Up")
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda *_, **__: 1 / 0)
    found = record([experience])
    assert (found.episodes, found.turns_unknown) == (1, 1)


def test_an_episode_has_the_reference_of_its_row_of_the_benchmarks_own_tasks(record, tmp_path):
    folder = RunFolder(tmp_path)
    folder.training_tasks.parent.mkdir(parents=True)
    folder.training_tasks.write_text('{"answer": "four"}\n{"answer": [1, 2]}\n')
    experiences = [generated(run, STOP) for run in range(4)]
    places = [{"index": 1, "taskset_id": 0}, {"index": 0}, {"index": 0, "taskset_id": 1}, {}]
    for experience, place in zip(experiences, places, strict=True):
        experience.info = {"task_index": place}
    record(experiences)
    episodes = open_dump(folder.training_episodes).episodes
    assert [episode.reference for episode in episodes] == ["[1, 2]", "four", None, None]
