"""What can be told of a frame with no model: which domain it is from, and whether it is new."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dense_tta_ros.frame import Frame
from dense_tta_ros.sensors.filters import Returns, sort_returns

SAMPLED_PIXELS = 20_000
THUMBNAIL = (24, 12)
BANDS = 3
LIGHT_FLOOR, DETAIL_FLOOR = 20, 2  # in grey levels: ratios of smaller values are noise
POINTS_FLOOR, LONE_FLOOR = 100, 0.01
SAME_CAMERA = 0.04  # in log size and focal length: a recalibration, not another camera
BLANK_CONTRAST = 1.5  # grey levels over the whole thumbnail
# A view is the same if few cells of its thumbnail changed by more than this share of its contrast.
STILL_CHANGE, STILL_CELLS = 0.08, 0.97
STEPS_PER_VIEW = 5


class Signature(NamedTuple):
    """A frame in a few numbers.

    Attributes:
        camera: the logs of its height, width and focal length.
        traits: the logs of its light, detail and colour, which weather changes more than driving.
        sample: some of its pixels as they are.
        thumbnail: in grey levels.
        returns: of its range data, if the traits tell of those.
    """

    camera: np.ndarray
    traits: np.ndarray
    sample: np.ndarray
    thumbnail: np.ndarray
    returns: Returns | None

    @property
    def is_blank(self) -> bool:
        return bool(self.thumbnail.std() < BLANK_CONTRAST)


def signature_of(frame: Frame, with_points: bool) -> Signature:
    """`with_points` is for a task whose answers depend on how dense and how clean they are."""
    height, width = frame.shape
    step = max(1, math.sqrt(height * width / SAMPLED_PIXELS))
    size = [max(BANDS, round(side / step)) for side in (width, height)]
    sample = cv2.resize(frame.image, size, interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)
    red, green, blue, _ = np.array(cv2.mean(sample)) + LIGHT_FLOOR
    traits = [
        *(band.mean() + LIGHT_FLOOR for band in np.array_split(thumbnail, BANDS)),
        *(np.abs(np.diff(band)).mean() + DETAIL_FLOOR for band in np.array_split(grey, BANDS)),
        thumbnail.min() + LIGHT_FLOOR,
        (red / green) ** 3,
        (blue / green) ** 3,
    ]
    if returns := sort_returns(frame.sparse_depth_m) if with_points else None:
        count, lone = len(returns.lone), returns.lone.sum()
        traits += [(count + POINTS_FLOOR) ** 2, lone / (count + 1) + LONE_FLOOR]
    return Signature(
        np.log([height, width, frame.focal_px]), np.log(traits), sample, thumbnail, returns
    )


def same_camera(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first - second).max() < SAME_CAMERA)


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far apart two sets of traits are."""
    return float(np.abs(first - second).mean())


class Stillness:
    """Notices a parked robot, whose view stays the same."""

    def __init__(self) -> None:
        self._view: np.ndarray | None = None
        self._same_views = 0

    def observe(self, signature: Signature) -> None:
        view = signature.thumbnail
        change = np.inf if self._view is None else np.abs(view - self._view)
        if np.mean(change < STILL_CHANGE * view.std()) < STILL_CELLS:
            self._view, self._same_views = view, 0
        else:
            self._same_views += 1

    @property
    def parked(self) -> bool:
        return self._same_views >= STEPS_PER_VIEW


class Repetition:
    """Notices a camera that repeats one image."""

    def __init__(self) -> None:
        self._sample, self._repeats = np.zeros(0), 0

    def observe(self, signature: Signature) -> None:
        repeated = np.array_equal(signature.sample, self._sample)
        self._sample, self._repeats = signature.sample, (self._repeats + 1) * repeated

    def is_stuck_on(self, signature: Signature) -> bool:
        return self._repeats >= STEPS_PER_VIEW and np.array_equal(signature.sample, self._sample)
