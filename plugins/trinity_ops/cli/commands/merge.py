"""`trinity-ops merge`."""

from pathlib import Path

import click

from trinity_ops.base.files import absolute
from trinity_ops.cli.invocation import invocation
from trinity_ops.cluster.leases import GpuLease


@click.command()
@click.argument("checkpoint", type=absolute)
@click.argument("out", type=absolute, required=False)
@click.option("--step", type=click.IntRange(min=0), help="Of a run folder. Default: the latest complete one.")
@click.option("--dtype", type=click.Choice(["bfloat16", "keep"]), help="Default: bfloat16, or without OUT the run's.")
@click.option("--base-model", metavar="MODEL", help="Supplies a config, a tokenizer or the weights under adapters.")
def merge(checkpoint: Path, out: Path | None, step: int | None, dtype: str | None, base_model: str | None) -> None:
    """CHECKPOINT is a run folder, a step's folder, the actor, policy or critic in one, or a Hugging Face folder.

    Without OUT, it is a run folder that `train` finished, and gets its own model."""
    if out is None and step is not None:
        raise click.UsageError("--step needs OUT, because a run's own model is always its last step.")
    with GpuLease(invocation.folder.path if invocation.folder else None).kept_fresh():
        if out is None:
            from trinity_ops.stages.merge.run_merge import merge_run

            invocation.answer(merge_run(checkpoint, dtype, base_model))
        else:
            from trinity_ops.stages.merge.merge import merge

            invocation.answer(merge(checkpoint, out, dtype or "bfloat16", base_model, step))
