"""The depth bound, scaled so that it holds for 90% of the withheld points."""

import math
from dataclasses import replace

import numpy as np

from dense_tta_ros.engine.domains import Domain
from dense_tta_ros.frame import DepthPrediction
from dense_tta_ros.methods.bounds import LAPLACE_90
from dense_tta_ros.models.camera.base import ASSUMED_ERROR

FACTOR_RANGE = (0.25, 20.0)
# Withheld points share their sensor's own errors of calibration and timing, and cannot show them.
# So a bound that they find too wide is narrowed by only this share, in logs.
NARROWING = 0.5


def log_factor(bound_factor: float) -> float:
    return math.log(np.clip(bound_factor, *FACTOR_RANGE))


def bound_factor(domain: Domain | None) -> float | None:
    """Return what to multiply the model's bound by, or None if no points have told."""
    if not (domain and domain.ranged):
        return None
    adapted, source = domain.record.log_factor, domain.record.source_log_factor
    measured = source + domain.trust * (adapted - source)
    return math.exp(max(measured, NARROWING * measured))


def calibrated(prediction: DepthPrediction, factor: float | None, task: str) -> DepthPrediction:
    """From one image alone, the scale of the whole scene is in doubt too."""
    if factor is not None:
        return replace(prediction, uncertainty_m=prediction.uncertainty_m * np.float32(factor))
    if task == "depth":
        scale_m = prediction.depth_m * np.float32(LAPLACE_90 * ASSUMED_ERROR)
        return replace(prediction, uncertainty_m=prediction.uncertainty_m + scale_m)
    return prediction
