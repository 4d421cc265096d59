"""Rollout dumps written by the real serialisers: python -m ... FILE [EPISODES [TOKENS [SEED]]] writes a large one."""

import json
import random
import sys

import numpy as np


def objects(values):
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return array


def conversation(turns, reward="-0.1", reply="Up"):
    messages = [{"role": "system", "content": "Push the box."}, {"role": "user", "content": "State: #_P"}]
    for turn in range(turns):
        messages += [{"role": "user", "content": f"Reward:\n{reward}\n\nState: #P_"}] if turn else []
        messages.append({"role": "assistant", "content": reply})
    return messages


def save_dataproto(path, scores=None, meta_info=None, tokens=4, **columns):
    """`scores` are each row's last values of `rm_scores`."""
    import torch
    from verl import DataProto

    tensors = {}
    if scores is not None:
        tensors["rm_scores"] = torch.zeros(len(scores), tokens)
        for row, values in zip(tensors["rm_scores"], map(np.atleast_1d, scores), strict=True):
            row[-len(values) :] = torch.tensor(values)
        ids = torch.randint(150_000, (len(scores), tokens))
        tensors |= {name: ids.clone() for name in ("input_ids", "responses", "attention_mask", "position_ids")}
    columns = {name: each if isinstance(each, np.ndarray) else objects(each) for name, each in columns.items()}
    DataProto.from_dict(tensors=tensors or None, non_tensors=columns, meta_info=meta_info or {}).save_to_disk(path)
    return path


def save_games(path, episodes=10_000, tokens=2048, seed=0):
    """Returns each episode's outcome and turns."""
    chance = random.Random(seed)
    games = [(chance.random() < 0.4, chance.randint(1, 5)) for _ in range(episodes)]
    messages = [conversation(turns) for _, turns in games]
    for message in (message for each in messages for message in each if message["role"] == "assistant"):
        message["content"] = chance.randbytes(170).hex()
    rate = {"metrics": {"Sokoban/success": np.mean([won for won, _ in games])}}
    save_dataproto(path, [11 * won - 0.1 * turns for won, turns in games], rate, tokens, messages_list=messages)
    return games


def trinity_row(run, step=0, reward=0.1, batch=1, task=0, text="a reply", **metrics):
    eid = {"batch": batch, "task": task, "run": run, "step": step}
    return json.dumps({"eid": eid, "reward": reward, "metrics": metrics, "response_text": text}) + "\n"


if __name__ == "__main__":
    save_games(sys.argv[1], *map(int, sys.argv[2:]))
