"""Find the folder of rank files that a user means: from a run folder, a step's folder, or the folder itself."""

import logging
import re
import zipfile
from contextlib import suppress
from itertools import product
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.stages.merge import distcp, megatron
from trinity_ops.stages.merge.rank_files import RANK_FILE, has_rank_files

log = logging.getLogger(__name__)

_STEP = re.compile(r"(?:global_step_|step[_-])(\d+)")
_STEP_FOLDERS = ("global_step_*/", "step[_-]*/")  # verl's and SkyRL's; NeMo-RL's and torchtitan's
_POLICIES = ("actor", "policy/weights", "policy")  # verl's, NeMo-RL's and SkyRL's
_DEEPEST_RUN = 4  # our own run folder has its steps in checkpoints/<project>/<group>/<name>/


class Incomplete(OpsError):
    """The step is still being saved, or its saving was cut off."""


def step_of(folder: Path) -> int | None:
    """Return the step of a step's folder, or of the policy or critic in it."""
    near = (folder, folder.parent.parent if folder.name == "weights" else folder.parent)
    return next((int(match[1]) for path in near if (match := _STEP.fullmatch(path.name))), None)


def is_model(folder: Path) -> bool:
    """Whether a folder is a Hugging Face model, and no trainer's shards."""
    has_shards = has_rank_files(folder) or any(folder.glob("*.distcp"))
    return any(folder.glob("*.safetensors")) and not has_shards


def find_checkpoint(path: Path, step: int | None = None) -> Path:
    """Return the folder of rank files for `step`, or for the latest complete step."""
    steps = _steps_in(path)
    if step is not None:
        if step not in steps:
            known = ", ".join(str(each) for each in steps if each is not None) or "no global_step_N folder"
            raise OpsError(f"{path} has no step {step}. It has: {known}.")
        return steps[step]
    return complete_checkpoints(path, latest=1)[0]


def complete_checkpoints(path: Path, latest: int | None = None) -> list[Path]:
    """Return the complete steps, oldest first. Any fault but an unfinished save is left for the merge to refuse."""
    complete, problems = list[Path](), []
    for folder in reversed(_steps_in(path).values()):
        if len(complete) == latest:
            break
        try:
            check_complete(folder)
            complete.insert(0, folder)
        except Incomplete as problem:
            problems.append(problem)
    if not complete:
        raise problems[0]
    for skipped in problems:
        log.warning("Passing over an incomplete step: %s", skipped)
    return complete


def check_complete(folder: Path) -> None:
    if megatron.is_megatron(folder):
        if problem := megatron.unfinished_part(folder):
            raise Incomplete(problem)
    elif distcp.is_distcp(folder):
        if not (index := folder / distcp.METADATA).exists():
            raise Incomplete(f"{index} is missing. It is written last, and a copy can miss it because it is hidden.")
    elif not (is_model(folder) and (folder / "config.json").exists()):
        rank_files(folder)


def rank_files(folder: Path) -> list[Path]:
    sizes = {int(match[1]) for path in folder.glob("*.pt") if (match := RANK_FILE.fullmatch(path.name))}
    if not sizes:
        hint = f" To merge its critic, name {folder / 'critic'}." if (folder / "critic").is_dir() else ""
        raise Incomplete(f"{folder} holds no FSDP rank files (model_world_size_W_rank_R.pt) or .distcp files.{hint}")
    if len(sizes) > 1:
        raise OpsError(f"{folder} mixes rank files of world sizes {sorted(sizes)}. Keep one set.")
    size, files = sizes.pop(), []
    for rank in range(max(size, 1)):
        files.append(file := folder / f"model_world_size_{size}_rank_{rank}.pt")
        if not file.exists():
            raise Incomplete(f"{file} is missing. If each node saved to its own disk, gather the ranks first.")
        if not is_whole(file):
            raise Incomplete(f"{file} is cut short, or not a torch file.")
    return files


def is_whole(file: Path) -> bool:
    """Whether a torch file was written to its end, where a zip has its directory."""
    with file.open("rb") as opened, suppress(zipfile.BadZipFile):  # a file that we may not read is not unfinished
        return zipfile.is_zipfile(opened)
    return False


def _steps_in(path: Path) -> dict[int | None, Path]:
    """Return each step's policy, oldest first. A folder that is itself one checkpoint gives only that."""
    if not path.is_dir():
        raise OpsError(f"There is no checkpoint folder {path}.")
    if not has_rank_files(path):
        for pattern, depth in product(_STEP_FOLDERS, range(_DEEPEST_RUN + 1)):
            found = [each for each in path.glob("*/" * depth + pattern) if _STEP.fullmatch(each.name)]
            if len(runs := sorted({str(each.parent) for each in found})) > 1:
                raise OpsError(f"{path} holds several runs. Name one: {', '.join(runs[:10])}.")
            if found:
                return {step_of(each): _policy_in(each) for each in sorted(found, key=lambda each: step_of(each) or 0)}
    return {step_of(path): _policy_in(path)}


def _policy_in(step: Path) -> Path:
    """Return the folder of a step's policy. torchtitan and verl's supervised trainer save it in the step's own."""
    inner = ("weights",) if step.name == "policy" else _POLICIES
    return next((step / name for name in inner if (step / name).is_dir()), step)
