"""What an exam says of the weights that sat it."""

import math

from dense_tta_ros.engine.calibration import log_factor
from dense_tta_ros.engine.domains import Record
from dense_tta_ros.methods.contract import Comparison, Drift

DECAY = 0.9  # of an exam's weight, with each later one
COST_FLOOR = 1e-4
# In log cost over the source's: a margin, and a multiple of how much frames differ anyway.
FRAME_LIMIT, LASTING_LIMIT = (0.25, 3.0), (0.03, 0.3)
MAX_COLLAPSE = 0.3
STUDENT_LEEWAY = 2.0  # times the drift that an answer may have


def _gain(exam: Comparison) -> float:
    adapted, source = exam.adapted, exam.source or exam.adapted
    return math.log((source.cost + COST_FLOOR) / (adapted.cost + COST_FLOOR))


def is_void(exam: Comparison) -> bool:
    """A frame that the source cannot answer either says nothing of the weights."""
    return not math.isfinite(sum(exam.source or exam.adapted))


def recorded(record: Record, exam: Comparison) -> Record:
    adapted, source = exam.adapted, exam.source or exam.adapted
    factors = map(log_factor, (adapted.bound_factor, source.bound_factor))
    latest = (
        _gain(exam),
        abs(_gain(exam) - record.gain),
        adapted.abs_rel,
        source.abs_rel,
        *factors,
    )
    exams = DECAY * record.exams + 1
    return Record(exams, *(x + (y - x) / exams for x, y in zip(record[1:], latest, strict=True)))


def cleared(record: Record) -> Record:
    """Return the record of weights that have yet to prove themselves."""
    exams, _, spread, _, abs_rel, _, factor = record
    return Record(min(exams, 1), 0, spread, abs_rel, abs_rel, factor, factor)


def trust(record: Record, min_gain: float) -> float:
    """Return 0 for a gain of up to `min_gain`, rising to 1 at twice that.

    On data like the source's there is little to learn, and the noise of the steps is a net loss.
    """
    gain = _lasting_gain(record) - LASTING_LIMIT[1] * record.spread
    return min(1, max(0, gain / min_gain - 1))


def _lasting_gain(record: Record) -> float:
    return record.gain * record.exams / (record.exams + 1)  # one frame may be luck


def fault_on_points(record: Record, exam: Comparison) -> str:
    """Return why the weights must go, or nothing."""
    if not math.isfinite(sum(exam.adapted)):
        return "the answer on withheld points was not finite"
    for loss, (margin, spreads) in (
        (-_gain(exam), FRAME_LIMIT),
        (-_lasting_gain(recorded(record, exam)), LASTING_LIMIT),
    ):
        if loss > margin + spreads * record.spread:
            return (
                f"the error on withheld points was {math.expm1(loss):.0%} above the source model's"
            )
    return ""


def fault_in_drift(exam: Drift, max_drift: float) -> str:
    """The source's answer is the yardstick, because self-training cannot move it."""
    limits = {
        "the answer drifted from the source model's by": (exam.answer, max_drift),
        "a class, or the range of depths, shrank by": (exam.collapse, MAX_COLLAPSE),
        "the student drifted from the source model by": (
            exam.student or 0,
            STUDENT_LEEWAY * max_drift,
        ),
    }
    faults = (f"{text} {x:.1%}" for text, (x, limit) in limits.items() if not x <= limit)
    return next(faults, "")
