"""Every metric of a run by step, and the band of its baseline nights, in the form that `curves.js` draws."""

import math
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trinity_ops.base.errors import OpsError
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.store.backends import Store
from trinity_ops.store.download import published
from trinity_ops.store.manifest import METRICS
from trinity_ops.store.run_entry import RunEntry
from trinity_ops.store.stored_run import FILES_AT_ONCE, StoredRun
from trinity_ops.trinity_adapter import metrics as names

BAND_NIGHTS = 10  # the latest of the baseline

# The charts that a page opens with.
MAIN_CURVES = {
    names.REWARD: "Training reward",
    names.RESPONSE_LENGTH: "Response length in tokens",
    names.POLICY_LOSS: "Policy loss",
    names.CRITIC_LOSS: "Critic loss",
    names.GRADIENT_NORM: "Gradient norm",
    names.ENTROPY: "Entropy",
    **dict.fromkeys(names.KL, "KL divergence"),
}


def curves_data(metrics: TrainingMetrics, only: Collection[str] | None = None) -> dict[str, Any]:
    """Return the steps, and each metric's value at each. That is None where it was not logged, and text for NaN."""
    steps = sorted(metrics.trainer.keys() | metrics.explorer.keys())
    rows = [metrics.explorer.get(step, {}) | metrics.trainer.get(step, {}) for step in steps]
    shown = metrics.names() if only is None else metrics.names().intersection(only)
    values = {name: [_in_json(row.get(name)) for row in rows] for name in shown}
    return {"steps": steps, "values": values, "main": list(MAIN_CURVES.items())}


def _in_json(value: float | None) -> float | str | None:
    return value if value is None or math.isfinite(value) else str(value)


@dataclass
class Band:
    """The lowest and the highest value that any of some nights had, for each metric and step."""

    nights: int = 0
    steps: list[int] = field(default_factory=list)
    low: dict[str, list[float | None]] = field(default_factory=dict)
    high: dict[str, list[float | None]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # each night that could not be read, and why

    def data(self) -> dict[str, Any]:
        return {"nights": self.nights, "steps": self.steps, "low": self.low, "high": self.high}


@dataclass(frozen=True)
class NightCurves:
    steps: list[int]
    values: dict[str, NDArray[np.float64]]  # NaN where there is no finite value

    @classmethod
    def of(cls, metrics: TrainingMetrics) -> "NightCurves":
        data = curves_data(metrics)
        columns = {name: np.array(values, dtype=float) for name, values in data["values"].items()}
        return cls(data["steps"], {name: np.where(np.isfinite(each), each, np.nan) for name, each in columns.items()})


def band_of(nights: Sequence[NightCurves], only: Collection[str] | None = None) -> Band:
    band = Band(len(nights), sorted({step for night in nights for step in night.steps}))
    places = [np.searchsorted(band.steps, night.steps) for night in nights]
    recorded = {name for night in nights for name in night.values}
    for name in recorded if only is None else recorded.intersection(only):
        table = np.full((len(nights), len(band.steps)), np.nan)
        for row, night, place in zip(table, nights, places, strict=True):
            row[place] = night.values.get(name, np.nan)
        band.low[name], band.high[name] = _rounded(np.fmin.reduce(table)), _rounded(np.fmax.reduce(table))
    return band


def _rounded(values: NDArray[np.float64]) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.5g}") for value in values.tolist()]


def baseline_band(
    store: Store,
    benchmark: str,
    baseline: Sequence[str],
    quotable: Iterable[RunEntry],
    only: Collection[str] | None = None,
) -> Band:
    """Return the band of the baseline's latest nights, of which only those among `quotable` may be shown."""
    allowed = {entry.run for entry in quotable if entry.benchmark == benchmark}

    def read(run: str) -> NightCurves | str:
        if run not in allowed:
            return f"The baseline night {run}: it is gone, damaged, or of a DAG with other readers."
        try:
            stored = StoredRun(store, benchmark, run)
            entry = published(stored).files.get(METRICS)
            return _read_night(stored, entry and entry.sha256)
        except (OpsError, OSError) as error:
            return f"The baseline night {run}: {error}"

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        found = list(pool.map(read, sorted(baseline)[-BAND_NIGHTS:]))
    band = band_of([night for night in found if isinstance(night, NightCurves)], only)
    band.skipped = [reason for reason in found if isinstance(reason, str)]
    return band


@lru_cache(maxsize=6 * BAND_NIGHTS)
def _read_night(stored: StoredRun, _digest: str | None) -> NightCurves:
    if (metrics := stored.training_metrics(published(stored))) is None:
        raise OpsError(f"it has no {METRICS}.")
    return NightCurves.of(metrics)
