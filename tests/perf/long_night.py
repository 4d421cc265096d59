"""The training episodes of a made-up night on GPUs."""

import random

from tests.support.explored import WORDS, training_row

STEPS, TASKS, SAMPLES = 1000, 96, 5  # a night of Countdown on GPUs


def long_night():
    """Replies of 1,500 characters on average, no two alike."""
    chance = random.Random(0)
    words = WORDS * 20 + [f"{sign} {number}" for sign in "+-*/=" for number in range(0, 1000, 7)]
    phrases = [" ".join(chance.choices(words, k=6)) for _ in range(200_000)]
    for number in range(STEPS * TASKS * SAMPLES):
        step, task = number // (TASKS * SAMPLES) + 1, number // SAMPLES
        reply = " ".join(chance.choices(phrases, k=chance.randint(8, 84)))
        score = 1.0 if chance.random() < 0.7 * step / STEPS else 0.1
        yield training_row(step, task % TASKS, number % SAMPLES, reply, score, task % 9000)
