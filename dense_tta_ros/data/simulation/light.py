"""Conversion between 8-bit images and linear light."""

import numpy as np

GAMMA = 2.2
_LINEAR = (np.arange(256, dtype=np.float32) / 255) ** np.float32(GAMMA)


def to_linear(image: np.ndarray) -> np.ndarray:
    return _LINEAR[image]


def to_srgb(light: np.ndarray) -> np.ndarray:
    return (light.clip(0, 1) ** np.float32(1 / GAMMA) * 255 + 0.5).astype(np.uint8)
