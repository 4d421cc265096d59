import json
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from tests.support.command import DATA
from tests.support.dumps import conversation, save_dataproto, save_games


def test_the_pickles_of_every_verl(analysed):
    files = list(DATA.glob("rollouts/*.pkl"))
    assert len(files) == 5
    for found in map(analysed, files):
        assert (found.episodes, found.successes, found.all_successes_on_turn_one) == (2, 1, True)


@pytest.mark.parametrize("serialiser", ["torch", "numpy"])
@pytest.mark.parametrize(("episodes", "tokens"), [(1, 2), (37, 16), (700, 1024)])
def test_the_counts_are_true_and_token_tensors_stay_on_disk(
    tmp_path, monkeypatch, analysed, serialiser, episodes, tokens
):
    monkeypatch.setenv("VERL_DATAPROTO_SERIALIZATION_METHOD", serialiser)
    games = save_games(tmp_path / "dump.pkl", episodes, tokens, seed=episodes)
    tracemalloc.start()
    found = analysed(tmp_path / "dump.pkl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.turns.success == Counter(turns for won, turns in games if won)
    assert found.turns.failure == Counter(turns for won, turns in games if not won)
    assert peak < 10e6  # the largest holds 26 MB of tensors


@pytest.mark.slow
@pytest.mark.parametrize(("episodes", "tokens", "seed"), [(1, 8, 0), (50, 64, 1), (3000, 512, 2)])
def test_the_counts_match_the_shared_generator(shared, tmp_path, analysed, episodes, tokens, seed):
    sizes = [f"--episodes={episodes}", f"--tokens={tokens}", f"--seed={seed}"]
    made = subprocess.check_output([sys.executable, shared.parent / "tools/make_rollouts.py", tmp_path / "d", *sizes])
    truth = json.loads(made.splitlines()[-1])
    assert analysed(tmp_path / "d").model_dump(mode="json", include=set(truth)) == truth


@pytest.mark.parametrize("protocol", [3, 5])
def test_other_pickle_protocols_and_numpy_1(tmp_path, analysed, protocol):
    games = save_games(tmp_path / "dump.pkl", 300, 128)
    data = pickle.dumps(pickle.loads((tmp_path / "dump.pkl").read_bytes()), protocol)
    (tmp_path / "dump.pkl").write_bytes(data.replace(b"cnumpy._core", b"cnumpy.core"))
    assert analysed(tmp_path / "dump.pkl").successes == sum(won for won, _ in games)


def test_the_stored_truth_beats_the_rewards(tmp_path, analysed):
    history = [[{"llm_response": ""}] * 7 + [{"state": "end"}], [{"llm_response": ""}] * 2]
    metrics = [{"Two/success": np.float32(0), "Two/non-zero/success": 1}, {"Two/success": True}]
    trimmed = [conversation(1), conversation(2)]
    found = analysed(save_dataproto(tmp_path / "d", [0.4, -1], messages_list=trimmed, metrics=metrics, history=history))
    assert (found.turns.success, found.turns.failure) == ({2: 1}, {7: 1})
    assert "stored with each episode" in found.success_rule


def test_the_last_nonzero_score_decides_and_rounding_dust_is_zero(tmp_path, analysed):
    found = analysed(
        save_dataproto(tmp_path / "d", [[-1, 2, 0], [2, -1, 0], 5.6e-17, 0], turn_counts_total=np.arange(4))
    )
    assert (found.turns.success, found.turns.failure) == ({0: 1}, {1: 1, 2: 1, 3: 1})


def test_without_scores_the_last_reward_message_decides(tmp_path, analysed):
    same_line = [*conversation(1), {"role": "user", "content": "Reward: 1e1"}]
    messages = [conversation(2, "10.9"), conversation(3), conversation(1, reply="Reward:\n5"), same_line]
    found = analysed(save_dataproto(tmp_path / "d", messages_list=messages))
    assert (found.success_rule, found.turns.success) == ("the last Reward: message > 0", {1: 1, 2: 1})


def test_with_nothing_to_judge_by_the_successes_are_unknown_and_not_zero(tmp_path, analysed):
    found = analysed(save_dataproto(tmp_path / "d", messages_list=[conversation(1)]))
    assert (found.episodes, found.successes, found.turns.unknown) == (1, None, {1: 1})


def test_a_rule_that_contradicts_the_stored_mean_is_not_the_success_rate(tmp_path, analysed):
    stored = {"metrics": {"Countdown/success": 0.25, "Countdown/non-zero/success": 1.0}}
    dump = save_dataproto(tmp_path / "d", [0.1, 0.1, 0, 1], stored, messages_list=[conversation(1)] * 4)
    for threshold in (None, 0.05, 2):
        found = analysed(dump, threshold=threshold)
        assert (found.successes, found.success_rule) == (1, "the mean stored in the file")
        assert (found.turns.success, found.all_successes_on_turn_one, found.pass_at_k) == ({}, None, {})
        assert "--threshold 0.55 agrees" in found.notes[-1]
    assert analysed(dump, threshold=0.1).turns.success == {1: 1}


def test_several_games_bound_the_rate_but_do_not_give_it(tmp_path, analysed):
    stored = {"metrics": {"A/success": 0.0, "B/success": 0.5}}
    assert analysed(save_dataproto(tmp_path / "d", [1, 0, 0, 0], stored)).successes == 1
    assert analysed(save_dataproto(tmp_path / "d", [1, 1, 1, 0], stored)).successes is None


def test_a_row_for_each_turn_is_one_episode(tmp_path, analysed):
    rows = {"episode_ids": np.array([0, 0, 0, 1]), "group_ids": np.zeros(4, int)}
    found = analysed(save_dataproto(tmp_path / "d", [0, 0, 1, 0], messages_list=[conversation(1)] * 4, **rows))
    assert (found.turns.success, found.turns.failure, found.pass_at_k) == ({3: 1}, {1: 1}, {1: 0.5, 2: 1})


def test_images_and_foreign_objects_are_passed_over(tmp_path, analysed):
    from omegaconf import OmegaConf

    picture = Image.new("RGB", (300, 300))
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": "Go."}]
    messages = [[{"role": "user", "content": parts}, {"role": "assistant", "content": "Up"}]]
    meta_info = {"config": OmegaConf.create({"a": [1]}), "seen": Counter("ab")}
    found = analysed(save_dataproto(tmp_path / "d", [1], meta_info, messages_list=messages, pictures=[picture]))
    assert found.examples[0].messages == [("user", "[image]Go."), ("assistant", "Up")]


def test_an_empty_batch(tmp_path, analysed):
    from tensordict import TensorDict
    from verl import DataProto

    for batch in (None, TensorDict({}, batch_size=[0])):
        DataProto(batch=batch).save_to_disk(tmp_path / "d")
        assert analysed(tmp_path / "d").headline() == "no finished episodes"


def test_where_acc_is_none_the_score_decides(tmp_path, analysed):
    dump = save_dataproto(tmp_path / "mixed.pkl", [1.0, 0.1, 0.5, 0.5], acc=[None, None, True, False])
    assert analysed(dump).successes == 2
