"""What has been learnt, kept apart for each camera and kind of scene.

Nothing here is ever changed in place, so the answering thread reads it with no lock.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dense_tta_ros.engine.looks import Look, distance, same_camera

MAX_DOMAINS = 8
MAX_BYTES = 512 << 20
REACH = 0.2  # in traits: farther from every domain, a frame starts a new one
CLEARLY_NEARER = 0.7  # than the current domain, for another to take over
TRAIT_FRAMES = 30  # that a domain's traits are averaged over


class Record(NamedTuple):
    """Running averages of the exams on withheld points.

    Attributes:
        exams: how many they rest on, older ones counting less.
        gain: the log of the source's cost over the adapted weights'.
        spread: how far one frame's gain is from that.
        abs_rel, source_abs_rel: the errors of the two.
        log_factor, source_log_factor: of what the bound of each must be multiplied by.
    """

    exams: float = 0
    gain: float = 0
    spread: float = 0
    abs_rel: float = 0
    source_abs_rel: float = 0
    log_factor: float = 0
    source_log_factor: float = 0


@dataclass(frozen=True, eq=False)
class Domain:
    """Weights are flat vectors.

    Attributes:
        camera, traits: as in `Look`.
        frames: how many have been seen of it.
        examined: the last weights to have passed an exam.
        trust: their share, beside the source's, in those that answer.
        served: the weights that answer.
        base: what to fall back to: the last that points have vouched for, or the source's.
        ranged: whether the last exam was on points.
        pace: of learning, which each rollback slows.
    """

    camera: np.ndarray
    traits: np.ndarray
    examined: Tensor
    served: Tensor
    base: Tensor
    frames: int = 0
    trust: float = 0
    ranged: bool = False
    pace: float = 1
    record: Record = field(default_factory=Record)


Memory = list[Domain]  # the current one first, and then by how recently each was


def nearest(memory: Memory, look: Look) -> tuple[Domain | None, bool]:
    """Return this camera's nearest domain, and whether the frame belongs to it."""
    gaps = {
        x: distance(x.traits, look.traits) for x in memory if same_camera(x.camera, look.camera)
    }
    if not gaps:
        return None, False
    found = min(gaps, key=lambda x: gaps[x] * (CLEARLY_NEARER if x is memory[0] else 1))
    return found, gaps[found] < REACH


def entered(memory: Memory, look: Look, source: Tensor) -> tuple[Domain, Memory]:
    """Return the frame's domain, which may be new, and the others that there is room for."""
    found, belongs = nearest(memory, look)
    if found is None:
        domain = Domain(look.camera, look.traits, source, source, source)
    elif belongs:
        domain, memory = found, [each for each in memory if each is not found]
    else:
        start = found.examined if found.ranged else found.base
        domain = replace(found, frames=0, examined=start, served=found.base, record=Record())
    frames = domain.frames + 1
    traits = domain.traits + (look.traits - domain.traits) / min(frames, TRAIT_FRAMES)
    room = min(MAX_DOMAINS - 1, MAX_BYTES // (3 * source.nbytes))
    return replace(domain, frames=frames, traits=traits), memory[:room]
