"""ALFWorld tasks: each is a `game.tw-pddl`, with its `traj_data.json` beside it."""

import json
import logging
import os
import random
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import permutations, product
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import write_atomically
from trinity_ops.base.processes.children import running

log = logging.getLogger(__name__)

GAME = "game.tw-pddl"
_DOWNLOADED = "logic/alfred.twl2"  # the last file that alfworld-download writes

_ONE_ROOM = """\
(define (problem one_room) (:domain alfred)
(:objects agent1 - agent loc_bar_0 loc_bar_1 loc_bar_2 - location {start}_bar_1 {goal}_bar_1 - receptacle
  {thing}_bar_1 - object {start}Type {goal}Type - rtype {thing}Type - otype)
(:init (atLocation agent1 loc_bar_0)
  (receptacleAtLocation {start}_bar_1 loc_bar_1) (receptacleType {start}_bar_1 {start}Type)
  (receptacleAtLocation {goal}_bar_1 loc_bar_2) (receptacleType {goal}_bar_1 {goal}Type)
  (canContain {start}Type {thing}Type) (canContain {goal}Type {thing}Type)
  (objectType {thing}_bar_1 {thing}Type) (pickupable {thing}_bar_1)
  (inReceptacle {thing}_bar_1 {start}_bar_1) (objectAtLocation {thing}_bar_1 loc_bar_1))
(:goal (and (inReceptacle {thing}_bar_1 {goal}_bar_1))))
"""


def published_games(split: str, cache: Path) -> Iterator[dict[str, str]]:
    """Yield the games of `train`, `valid_seen` or `valid_unseen`, downloaded on first use."""
    _package_folder()
    usual = Path.home() / ".cache" / "alfworld"
    root = Path(os.environ.get("ALFWORLD_DATA") or (usual if (usual / _DOWNLOADED).exists() else cache / "alfworld"))
    if not (root / _DOWNLOADED).exists():
        log.info("Downloading the ALFWorld games to %s", root)
        root.mkdir(parents=True, exist_ok=True)
        with running(
            "alfworld-download", ["alfworld-download", f"--data-dir={root}"], root / "download.log", {}
        ) as fetch:
            if fetch.process.wait():
                raise OpsError(
                    f"{fetch.failure('failed')}. Set ALFWORLD_DATA on the cluster to a folder that alfworld-download "
                    "filled, or give lists of games as taskset_path and eval_taskset_path."
                )
    for game in sorted(root.glob(f"json_*/{split}/*/*/{GAME}")):
        if json.loads(game.read_bytes()).get("solvable", True):
            yield {"game_file": str(game)}


def one_room_games(seed: int, cache: Path) -> Iterator[dict[str, str]]:
    """Yield generated games for the real engine. Each is won in four moves, by carrying a thing across the room."""
    data = _package_folder() / "data"
    rooms = list(product(("Mug", "Book", "Vase"), permutations(("CounterTop", "Shelf", "Desk"), 2)))
    for thing, (start, goal) in random.Random(seed).sample(rooms, len(rooms)):
        folder = cache / "alfworld_one_room" / f"{thing}-{start}-{goal}"
        game = {
            "pddl_domain": (data / "alfred.pddl").read_text(),
            "grammar": (data / "alfred.twl2").read_text().replace("UNKNOWN GOAL", f"put a {thing} on {goal}".lower()),
            "pddl_problem": _ONE_ROOM.format(thing=thing, start=start, goal=goal),
        }
        targets = {"object_target": thing, "parent_target": goal, "toggle_target": "", "mrecep_target": ""}
        task = {"task_type": "pick_and_place_simple", "pddl_params": targets | {"object_sliced": False}}
        write_atomically(folder / "traj_data.json", json.dumps(task))
        write_atomically(folder / GAME, json.dumps(game))
        yield {"game_file": str(folder / GAME)}


def as_task(row: dict[str, str]) -> dict[str, str]:
    _package_folder()
    if not Path(row["game_file"]).with_name("traj_data.json").exists():
        raise ValueError(f"there is no traj_data.json beside {row['game_file']}")
    return row


def _package_folder() -> Path:
    if (spec := find_spec("alfworld")) is None or spec.origin is None:
        raise OpsError("ALFWorld is not installed on the cluster. Run `make install-alfworld` there.")
    return Path(spec.origin).parent
