"""Depth errors of one frame, and their means over a run."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from dense_tta_ros.errors import InputError


def check_depth_range(low_m: float, high_m: float) -> tuple[float, float]:
    if not 0 < low_m < high_m < np.inf:
        raise InputError(f"the depth range needs 0 < MIN < MAX, not {low_m} and {high_m}")
    return low_m, high_m


def in_range(truth_m: np.ndarray, range_m: tuple[float, float]) -> np.ndarray:
    return (truth_m >= range_m[0]) & (truth_m <= range_m[1])


def depth_errors(
    depth_m: np.ndarray,
    uncertainty_m: np.ndarray,
    truth_m: np.ndarray,
    range_m: tuple[float, float],
) -> dict[str, float]:
    """Score every reference point in range, with predictions clipped to it. Empty if none is."""
    scored = np.flatnonzero(in_range(truth_m, range_m))
    if not len(scored):
        return {}
    truth, depth = truth_m.take(scored).astype(float), depth_m.take(scored).clip(*range_m)
    error_m, bound_m = np.abs(depth - truth), uncertainty_m.take(scored)
    errors = {
        "mae_mm": 1000 * error_m.mean(),
        "rmse_mm": 1000 * np.sqrt((error_m**2).mean()),
        "abs_rel": (error_m / truth).mean(),
        "delta1": (np.maximum(depth / truth, truth / depth) < 1.25).mean(),
    }
    if not np.isnan(bound_m).all():
        errors["coverage_90"] = (error_m <= bound_m).mean()
    return {name: float(value) for name, value in errors.items()}


class Scoreboard:
    """Collects per-frame figures by round and segment."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, str], list[dict[str, float]]] = defaultdict(list)

    def add(self, round_number: int, segment: str, figures: dict[str, float]) -> None:
        self._frames[round_number, segment].append(figures)

    def summary(self) -> dict[str, Any]:
        return {
            "mean": _means(frame for frames in self._frames.values() for frame in frames),
            "segments": [
                {"name": name, "round": round_number, "frames": len(frames), **_means(frames)}
                for (round_number, name), frames in self._frames.items()
            ],
        }


def _means(frames: Iterable[dict[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for figures in frames:
        for name, value in figures.items():
            values[name].append(value)
    return {name: float(np.mean(each)) for name, each in values.items()}
