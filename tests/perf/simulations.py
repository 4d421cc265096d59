"""Print the rates that the manual quotes for experiments, bisection and reruns, from seeded trials of the real code.

Run `python -m tests.perf.simulations [arms] [bisection] [parting] [reruns]`. All four take about five minutes.
"""

import sys
from itertools import product
from statistics import median

from tests.support.experiment_trials import binary_rates, bisection_rates, called_different, partings
from tests.support.rerun_trials import after_history, extra_runs, red_share

ESTIMATED, UNKNOWN = {"nights": (14, 1)}, {"nights": (0, 0), "typical": 1}


def arms():
    for count, seeds in product((1, 3, 8), (1, 2, 3, 5, 10)):
        rate = called_different(4000, count, seeds, nights=20)
        print(f"Equal arms called different, {count} beside the reference, {seeds} seeds: {rate:.1%}")
    for design in (
        {"seeds": 2},
        {"seeds": 3, "correlation": 0.8},
        {"seeds": 2, "reference_seeds": 10},
        *({"seeds": seeds, "spread": spread} for seeds in (2, 3, 5) for spread in (0.0, 3.0)),
        *({"seeds": seeds, "spread": 2.0, "nights": 20} for seeds in (1, 2, 3)),
    ):
        print(f"Equal means called different, {design}: {called_different(4000, **design):.1%}")
    for seeds in (1, 2, 3, 5):
        print(f"A 5-point drop is told, {seeds} seeds: {called_different(4000, seeds=seeds, nights=20, drop=0.05):.1%}")


def bisection():
    print(f"32 commits, 3 deviations, 60 nights at each level: {bisection_rates(3200)}")
    for design in (
        {"drop": 2},
        ESTIMATED,
        ESTIMATED | {"drop": 2},
        UNKNOWN,
        {"nights": (0, 0)},
        ESTIMATED | {"cause": "environment"},
        ESTIMATED | {"cause": "chance"},
        UNKNOWN | {"cause": "chance"},
        UNKNOWN | {"commits": 8, "drop": 10},
        ESTIMATED | {"collapses": 0.1},
        ESTIMATED | {"collapses": 0.1, "drop": 20},
        ESTIMATED | {"commits": 1000},
    ):
        print(f"{design}: {bisection_rates(1000 if design.get('commits') == 1000 else 640, **design)}")
    for design in ({}, {"good_fails": 0.1}, {"bad_passes": 0.3}, {"cause": "environment"}):
        print(f"Passes and failures, {design}: {binary_rates(640, **design)}")


def parting():
    for good, stalls_at in product((3, 5, 14), (None, 5)):
        steps = [found.step for found in partings(2000, good, stalls_at) if found]
        print(f"{good} good, stall at {stalls_at}: found in {len(steps) / 2000:.1%}, at step {median(steps or [0])}")


def reruns():
    for history in (5, 10, 20, 60):
        for limit in ({}, {"most_reruns": 0}):
            caught = red_share(after_history(2000, [0.05], history, **limit), night=1)
            healthy = after_history(500, [0] * 20, history, **limit)
            cost = f"{red_share(healthy):.2%} of the next 20 healthy nights red, {extra_runs(healthy):.1%} more runs"
            print(f"{history} nights of history, {limit}: a 5-point drop red at once {caught:.1%}; {cost}")
    for limit in (1, 2):
        caught = red_share(after_history(2000, [0.05], most_reruns=limit), night=1)
        print(f"20 nights of history, at most {limit} reruns: a 5-point drop red at once {caught:.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (arms, bisection, parting, reruns)}
    for name in sys.argv[1:] or parts:
        parts[name]()
