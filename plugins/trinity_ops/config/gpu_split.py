"""Divide a cluster's GPUs between rollout engines and the trainer, by the rule of Trinity's bench.py."""

from dataclasses import dataclass, replace

from trinity_ops.errors import OpsError

DEFAULT_RATIO = 0.6


@dataclass(frozen=True)
class Shape:
    nodes: int
    gpus_per_node: int
    gpus_per_engine: int
    batch: int  # the episodes in one training step

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    def splits(self) -> dict[int, int]:
        """Every workable number of engines, with the trainer's GPUs, fewest of those first."""
        if self.gpus == 1:
            return {1: 1} if self.gpus_per_engine == 1 else {}  # colocated: they take turns
        smaller, larger = sorted((self.gpus_per_engine, self.gpus_per_node))
        if self.nodes > 1 and larger % smaller:
            return {}
        unit = self.gpus_per_node if self.nodes > 1 else 1  # on several nodes the trainer takes whole ones
        return {
            (self.gpus - trainer) // self.gpus_per_engine: trainer
            for trainer in range(unit, self.gpus, unit)
            if self.batch % trainer == 0 and (self.gpus - trainer) % self.gpus_per_engine == 0
        }


def count_engines(shape: Shape, asked: int | None = None, ratio: float = DEFAULT_RATIO) -> int:
    """The number of rollout engines: `asked` if it can work, or else the one nearest `ratio` a trainer GPU."""
    splits = shape.splits()
    if asked is not None and (asked in splits or _trainer_shares_a_node(shape, asked)):
        return asked
    if asked is None and splits:
        return min(splits, key=lambda engines: abs(engines / splits[engines] - ratio))
    if splits:
        fixes = [f"vllm_engine_num={engines}" for engines in sorted(splits, key=lambda n: abs(n - (asked or 0)))[:3]]
    else:
        fixes = _nearest_shapes(shape)
    raise OpsError(
        f"Cannot split {shape.nodes} x {shape.gpus_per_node} GPUs into {asked or 'any'} rollout engines of "
        f"{shape.gpus_per_engine} and a trainer. The trainer's GPUs must divide the {shape.batch} episodes of a step, "
        f"and on several nodes it takes whole nodes. These would work: {'; '.join(fixes)}."
    )


def _trainer_shares_a_node(shape: Shape, engines: int) -> bool:
    """bench.py never picks such a split on several nodes, but Trinity runs it when asked."""
    trainer = shape.gpus - engines * shape.gpus_per_engine
    fits = shape.gpus_per_node % shape.gpus_per_engine == 0
    return fits and 0 < trainer < shape.gpus_per_node and shape.batch % trainer == 0


def _nearest_shapes(shape: Shape) -> list[str]:
    fixes = []
    for option, field in (
        ("vllm_tp_size", "gpus_per_engine"),
        ("gpu_per_node", "gpus_per_node"),
        ("node_num", "nodes"),
    ):
        now = getattr(shape, field)
        nearby = sorted(range(1, 2 * now + 9), key=lambda value, now=now: abs(value - now))  # type: ignore[misc]
        if (value := next((v for v in nearby if replace(shape, **{field: v}).splits()), None)) is not None:
            fixes.append(f"{option}={value}")
    return fixes or ["node_num=1 with vllm_tp_size=1"]
