import random

import numpy as np

from trinity_ops.trinity_adapter.episode_rows import SUPERSEDED, EpisodeRows


def test_each_row_knows_the_end_of_its_episode_and_no_division_cuts_one():
    chance = random.Random(0)
    for _ in range(200):
        rows = [(chance.randrange(12), chance.choice([0, 1, 2, 70])) for _ in range(chance.randrange(25))]
        episodes, repeats = {}, 0
        for number, (key, step) in enumerate(rows):
            if step in episodes.setdefault(key, {}):
                episodes[key], repeats = {}, repeats + 1
            episodes[key][step] = number
        ends = {number: max(steps.values()) for steps in episodes.values() for number in steps.values()}

        found = EpisodeRows(*np.array(rows, np.int64).reshape(-1, 2).T)
        assert found.last_rows.tolist() == [ends.get(number, SUPERSEDED) for number in range(len(rows))]
        assert (found.episodes, found.repeats) == (len(episodes), repeats)
        parts = found.divide([*range(0, len(rows), 4), len(rows)])
        assert [number for part in parts for number in part] == list(range(len(rows)))
        assert all(ends.get(number, number) in part for part in parts for number in part)
