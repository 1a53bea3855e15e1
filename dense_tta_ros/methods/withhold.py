"""Points kept from the model's input, so that they can examine it."""

from collections.abc import Sequence

import numpy as np

from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

PATCH_SPACINGS = (1.2, 8.0)  # a stretch of one beam, as single points are too easy


def withheld_patches(
    sparse_depth_m: np.ndarray,
    share: float,
    rng: np.random.Generator,
    sizes: Sequence[tuple[float, float]] = (PATCH_SPACINGS,),
) -> np.ndarray:
    """Return an (H, W) mask of the points in patches of (h, w) point spacings.

    Each of the sizes takes about `share` of the points.
    """
    row, column = measured_pixels(sparse_depth_m)
    spacing_px, withheld = point_spacing_px(row, column), np.zeros(len(row), bool)
    for size in sizes:
        down, across = (
            (position / (spacings * spacing_px) + rng.random()).astype(np.intp)
            for position, spacings in zip((row, column), size, strict=True)
        )
        chosen = rng.random((down.max(initial=0) + 1, across.max(initial=0) + 1)) < share
        withheld |= chosen[down, across]
    mask = np.zeros(sparse_depth_m.shape, bool)
    mask[row, column] = withheld
    return mask
