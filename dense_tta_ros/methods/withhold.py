"""Points kept from the model's input, so that they can examine it."""

import numpy as np

from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

PATCH_SPACINGS = (1.2, 8.0)  # a stretch of one beam, as single points are too easy


def withheld_patches(
    sparse_depth_m: np.ndarray,
    share: float,
    rng: np.random.Generator,
    size: tuple[float, float] = PATCH_SPACINGS,
) -> np.ndarray:
    """Return an (H, W) mask of about `share` of the points, in patches of (h, w) point spacings."""
    row, column = measured_pixels(sparse_depth_m)
    spacing_px = point_spacing_px(row, column)
    patch_row, patch_column = (
        (position / (spacings * spacing_px) + rng.random()).astype(np.intp)
        for position, spacings in zip((row, column), size, strict=True)
    )
    chosen = rng.random((patch_row.max(initial=0) + 1, patch_column.max(initial=0) + 1)) < share
    mask = np.zeros(sparse_depth_m.shape, bool)
    mask[row, column] = chosen[patch_row, patch_column]
    return mask
