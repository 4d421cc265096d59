"""`trinity-ops merge`."""

from pathlib import Path

import click

from trinity_ops.cli.invocation import invocation
from trinity_ops.files import absolute


@click.command()
@click.argument("checkpoint", type=absolute)
@click.argument("out", type=absolute)
@click.option("--step", type=click.IntRange(min=0), help="Of a run folder. Default: the latest complete one.")
@click.option("--dtype", type=click.Choice(["bfloat16", "keep"]), default="bfloat16", show_default=True)
@click.option("--base-model", metavar="MODEL", help="Supplies a config, a tokenizer or the weights under adapters.")
def merge(checkpoint: Path, out: Path, step: int | None, dtype: str, base_model: str | None) -> None:
    """CHECKPOINT is a run folder, a global_step_N folder, or the actor or critic in one."""
    from trinity_ops.checkpoints.merge import merge

    with invocation.keeping_turn():
        invocation.answer(merge(checkpoint, out, dtype, base_model, step))
