"""An animation of the camera image above each task's answer and uncertainty."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dense_tta_ros.sensors import previews

WIDTH_PX = 576
FRAME_MS = 100
MAX_FRAMES = 300
DEPTH_PANELS = {"depth": previews.depth_preview, "uncertainty": previews.uncertainty_preview}
LABEL_PANELS = {"labels": previews.label_preview, "label uncertainty": previews.doubt_preview}

Answers = dict[str, list[np.ndarray]]


class Animation:
    """Keeps small copies while frames arrive, and leaves the drawing for `save`.

    The first task sets the pace. The others show their latest answer, as a viewer would.
    """

    def __init__(self, tasks: list[str]) -> None:
        self._latest: Answers = {task: [] for task in tasks}
        self._frames: list[tuple[str, np.ndarray, Answers]] = []

    def add(self, task: str, caption: str, image: np.ndarray, *answer: np.ndarray) -> None:
        """Take a frame's depth or labels, and their uncertainty."""
        size = (WIDTH_PX, max(1, round(WIDTH_PX * image.shape[0] / image.shape[1])))
        self._latest[task] = [cv2.resize(x, size, interpolation=cv2.INTER_NEAREST) for x in answer]
        if task == next(iter(self._latest)) and len(self._frames) < MAX_FRAMES:
            self._frames.append((caption, cv2.resize(image, size), dict(self._latest)))

    def save(self, path: Path) -> None:
        pictures = [_draw(*frame) for frame in self._frames]
        if pictures:
            pictures[0].save(
                path, save_all=True, append_images=pictures[1:], duration=FRAME_MS, loop=0, method=0
            )


def _draw(caption: str, image: np.ndarray, answers: Answers) -> Image.Image:
    columns = []
    for task, maps in answers.items():
        panels = LABEL_PANELS if task == "segmentation" else DEPTH_PANELS
        column = [_titled(image.copy(), f"camera: {caption}")]
        for index, (title, preview) in enumerate(panels.items()):
            column.append(_titled(preview(maps[index]) if maps else np.zeros_like(image), title))
        columns.append(np.vstack(column))
    return Image.fromarray(np.hstack(columns))


def _titled(panel: np.ndarray, title: str) -> np.ndarray:
    (width, _), _ = cv2.getTextSize(title, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    panel[:22, : width + 12] //= 4
    cv2.putText(panel, title, (6, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)
    return panel
