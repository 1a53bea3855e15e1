"""What a validation says of the weights, and of their depth bound."""

import math
from dataclasses import replace

import numpy as np

from dense_tta_ros.frame import DepthPrediction
from dense_tta_ros.guard.domains import Domain, Record
from dense_tta_ros.guard.validation import Comparison, Drift
from dense_tta_ros.models.camera.base import ASSUMED_ERROR
from dense_tta_ros.models.completion.base import LAPLACE_90
from dense_tta_ros.tasks import Task

DECAY = 0.9  # of a validation's weight, with each later one
# In log cost over the source's: a margin, and a multiple of how much frames differ anyway.
FRAME_LIMIT, LASTING_LIMIT = (0.25, 3.0), (0.03, 0.3)
MAX_COLLAPSE = 0.3
FACTOR_RANGE = (0.25, 20.0)
# Withheld points share their sensor's own errors of calibration and timing, and cannot show them.
# So a bound that they find too wide is narrowed by only this share, in logs.
NARROWING = 0.5


def recorded(record: Record, result: Comparison | Drift) -> Record:
    gain = result.gain or 0
    others: tuple[float, ...] = record[3:]
    if isinstance(result, Comparison):
        factors = (math.log(np.clip(each.bound_factor, *FACTOR_RANGE)) for each in result)
        others = (*(each.abs_rel for each in result), *factors)
    latest, count = (gain, abs(gain - record.gain), *others), DECAY * record.validations + 1
    return Record(count, *(x + (y - x) / count for x, y in zip(record[1:], latest, strict=True)))


def cleared(record: Record) -> Record:
    """Return the record of weights that have yet to prove themselves."""
    validations, _, spread, _, abs_rel, _, factor = record
    return Record(min(validations, 1), 0, spread, abs_rel, abs_rel, factor, factor)


def has_won(record: Record, min_gain: float) -> bool:
    """On data like the source's there is little to learn, and the noise of steps is a net loss."""
    return _lasting_gain(record) - LASTING_LIMIT[1] * record.spread > min_gain


def _lasting_gain(record: Record) -> float:
    return record.gain * record.validations / (record.validations + 1)  # one frame may be luck


def fault_on_points(record: Record, result: Comparison) -> str:
    """Return why the weights must go, or nothing."""
    if not math.isfinite(sum(result.adapted)):
        return "the answer on withheld points was not finite"
    for loss, (margin, spreads) in (
        (-result.gain, FRAME_LIMIT),
        (-_lasting_gain(recorded(record, result)), LASTING_LIMIT),
    ):
        if loss > margin + spreads * record.spread:
            return (
                f"the error on withheld points was {math.expm1(loss):.0%} above the source model's"
            )
    return ""


def fault_in_drift(result: Drift, max_drift: float) -> str:
    limits = {
        "the answer drifted from the source model's by": (result.answer, max_drift),
        "a class, or the range of depths, shrank by": (result.collapse, MAX_COLLAPSE),
    }
    faults = (f"{text} {x:.1%}" for text, (x, limit) in limits.items() if not x <= limit)
    return next(faults, "")


def bound_factor(domain: Domain | None) -> float | None:
    """Return what to multiply the active weights' bound by, or None if no points have told."""
    if not (domain and domain.ranged):
        return None
    adapted, source = domain.record.log_factor, domain.record.source_log_factor
    measured = source + domain.share * (adapted - source)
    return math.exp(max(measured, NARROWING * measured))


def calibrated(prediction: DepthPrediction, factor: float | None, task: Task) -> DepthPrediction:
    """From one image alone, the scale of the whole scene is in doubt too."""
    if factor is not None:
        return replace(prediction, uncertainty_m=prediction.uncertainty_m * np.float32(factor))
    if task.needs_ranges:
        return prediction
    scale_m = prediction.depth_m * np.float32(LAPLACE_90 * ASSUMED_ERROR)
    return replace(prediction, uncertainty_m=prediction.uncertainty_m + scale_m)
