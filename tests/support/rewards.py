"""A reward for real Trinity runs on a model with random weights, by dotted path."""

import zlib

from trinity_ops.benchmarks.rewards import CountdownReward


class RewardThatDiffersByReply(CountdownReward):
    """Such a model solves nothing, and equal rewards would give it no gradient."""

    def __call__(self, response, **more):
        return {
            "score": super().__call__(response=response, **more)["score"] + zlib.crc32(response.encode()) % 10 / 1000
        }
