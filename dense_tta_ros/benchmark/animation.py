"""An animation of image, depth and uncertainty."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dense_tta_ros.sensors.previews import depth_preview, uncertainty_preview

WIDTH_PX = 576
FRAME_MS = 100
MAX_FRAMES = 300


class Animation:
    """Keeps small copies while frames arrive, and leaves the drawing for `save`."""

    def __init__(self) -> None:
        self._frames: list[tuple[str, list[np.ndarray]]] = []

    def add(
        self, caption: str, image: np.ndarray, depth_m: np.ndarray, uncertainty_m: np.ndarray
    ) -> None:
        if len(self._frames) < MAX_FRAMES:
            size = (WIDTH_PX, max(1, round(WIDTH_PX * image.shape[0] / image.shape[1])))
            maps = [
                cv2.resize(each, size, interpolation=cv2.INTER_NEAREST)
                for each in (depth_m, uncertainty_m)
            ]
            self._frames.append((caption, [cv2.resize(image, size), *maps]))

    def save(self, path: Path) -> None:
        pictures = [_draw(caption, *panels) for caption, panels in self._frames]
        if pictures:
            pictures[0].save(
                path, save_all=True, append_images=pictures[1:], duration=FRAME_MS, loop=0, method=0
            )


def _draw(
    caption: str, image: np.ndarray, depth_m: np.ndarray, uncertainty_m: np.ndarray
) -> Image.Image:
    panels = {
        f"camera: {caption}": image,
        "depth": depth_preview(depth_m),
        "uncertainty": uncertainty_preview(uncertainty_m),
    }
    for title, panel in panels.items():
        (width, _), _ = cv2.getTextSize(title, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
        panel[:22, : width + 12] //= 4
        cv2.putText(
            panel, title, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA
        )
    return Image.fromarray(np.vstack(list(panels.values())))
