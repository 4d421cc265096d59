"""The prepare stage: the tasks and the weights of a run that only evaluates."""

import logging
from pathlib import Path
from typing import Any

from trinity_ops import models
from trinity_ops.checkpoint_runs.weights import gather_weights
from trinity_ops.config import server_settings
from trinity_ops.config.checkpoint_options import CheckpointPlan
from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import ENGINE, Plan
from trinity_ops.config.run import CheckpointRun
from trinity_ops.config.tasksets import Tasksets
from trinity_ops.cpu import support
from trinity_ops.errors import OpsError
from trinity_ops.files import set_aside, write_atomically
from trinity_ops.run_folder import RunFolder
from trinity_ops.store import open_store

log = logging.getLogger(__name__)


def prepare(plan: CheckpointPlan, path: Path, store: str | None) -> dict[str, Any]:
    """Fill the run folder at `path`, and return the arguments that the later stages need."""
    folder = RunFolder(path)
    folder.record.unlink(missing_ok=True)
    set_aside([folder.model, folder.models, folder.evaluation], folder.earlier_tries)  # the latest step may differ now
    if store:
        open_store(store).check()
    own = [each for each in plan.benchmarks if isinstance(each, Plan)]
    if len(ports := {each.port for each in plan.benchmarks if isinstance(each, OutsideBenchmark)} - {None}) > 1:
        raise OpsError("These benchmarks want the server on different ports. Evaluate them in separate runs.")

    log.info("Preparing the tasks")
    held_out = {}
    for each in own:
        tasks = Tasksets(each, folder.cache)
        held_out[each.benchmark] = {
            name: tasks.write(rows, folder.held_out_tasks(name, each.benchmark))
            for name, rows in tasks.held_out().items()
        }
    dtype = own[0].dtype if own else "float32" if plan.profile == "cpu" else "bfloat16"
    weights = gather_weights(plan.wanted, folder, server_settings.merge_dtype(dtype), store)
    first = next(iter(weights.values())).folder
    config = _check_servable(first, plan, own)

    run = CheckpointRun(path=path, store=store, plan=plan, models=weights, held_out_tasks=held_out)
    write_atomically(folder.record, run.model_dump_json(indent=2))
    context = max(map(server_settings.context_needed, plan.benchmarks))
    tp_size = max((each.count(f"{ENGINE}.tensor_parallel_size", 1) for each in own), default=1)
    return {
        "run_dir": str(path),
        "profile": plan.profile,
        "model": str(first),
        "serve_dtype": dtype,
        "max_model_len": min(context, config.get("max_position_embeddings", context)),
        "tp_size": plan.options.get("vllm_tp_size", tp_size),
        "port": next(iter(ports), 0),
        "vllm_arguments": server_settings.vllm_arguments(own),
    }


def _check_servable(model: Path, plan: CheckpointPlan, own: list[Plan]) -> dict[str, Any]:
    config = models.model_config(model)
    if any("Classification" in name for name in config.get("architectures") or ()):
        raise OpsError(f"{plan.wanted.checkpoint} is a critic, which writes no replies. Name the actor beside it.")
    if not models.chat_template(model) and any(not each.trinity.get("model.custom_chat_template") for each in own):
        raise OpsError("The model has no chat template. Give base_model, or model.custom_chat_template in overrides.")
    if plan.profile == "cpu":
        support.check_model(config)
    return config
