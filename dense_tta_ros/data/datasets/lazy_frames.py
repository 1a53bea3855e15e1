"""From the files of a data set's frames to messages, and to a source."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dense_tta_ros.data.datasets.files import read_depth, read_image, read_labels
from dense_tta_ros.data.sampling import sampled_points
from dense_tta_ros.data.source import LazyFrame, LazyStream, RangeInput, Source
from dense_tta_ros.errors import InputError, warn
from dense_tta_ros.sensors.messages import Message, header
from dense_tta_ros.sensors.whole_frames import picture_messages

MAP_READERS = {"ground_truth": read_depth, "labels": read_labels, "sparse_depth": read_depth}
DEFAULT_POINTS = 500


def listed(
    path: Path, lazy_frames: Callable[[], Iterable[LazyFrame]], ranges: RangeInput, tree: str
) -> Source:
    """Count the frames, and say so if their references are missing. No list of them is kept."""
    frames, references = 0, {"": 0, "ground_truth": 0, "labels": 0}
    for lazy_frame in tqdm(
        lazy_frames(), f"Listing {path.name}", unit="frame", delay=2, disable=None
    ):
        frames += 1
        references[lazy_frame.reference] += 1
    if not frames:
        raise InputError(f"{path} has no frames: expected {tree}")
    if (bare := references[""]) and (bare < frames or ranges == "none"):
        warn(f"{path}: {bare} of {frames} frames have no reference: expected {tree}")
    has_truth, has_labels = bool(references["ground_truth"]), bool(references["labels"])
    stream = LazyStream(lazy_frames)
    return Source(path.name, stream, frames, ranges, has_truth, has_labels, origin=stream.origin)


def file_frame(
    image: Path,
    intrinsics: np.ndarray | Callable[[], np.ndarray] | None,
    maps: Mapping[str, Path | None],
    readers: Mapping[str, Callable[[Path], np.ndarray]] = MAP_READERS,
) -> LazyFrame:
    """Describe a frame of one file a topic. `maps` has None where a file is missing."""
    paths = {topic: path for topic, path in maps.items() if path}

    def messages(time_ns: int) -> Iterator[Message]:
        pixels = read_image(image)
        arrays = {
            topic: same_size(readers[topic](path), path, pixels, image)
            for topic, path in paths.items()
        }
        matrix = intrinsics() if callable(intrinsics) else intrinsics
        return _messages(time_ns, pixels, matrix, arrays)

    reference = next((x for x in ("ground_truth", "labels") if x in paths), "")
    return LazyFrame(messages, reference, (image, intrinsics, *paths.values()))


def dense_frame(
    read: Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]], *of: object
) -> LazyFrame:
    """Describe a frame with dense depth only, of which random points are the input.

    `read(*of)` returns the image, its depth in metres and its intrinsics. `of` is its origin.
    """
    return LazyFrame(partial(_dense_messages, partial(read, *of)), "ground_truth", of)


def same_size(values: np.ndarray, path: Path, image: np.ndarray, image_path: Path) -> np.ndarray:
    if values.shape != image.shape[:2]:
        raise InputError(f"{path} and {image_path} differ in size")
    return values


def _dense_messages(read: Callable[[], tuple[np.ndarray, ...]], time_ns: int) -> Iterator[Message]:
    image, truth_m, intrinsics = read()
    maps = {"ground_truth": truth_m, "sparse_depth": sampled_points(image, truth_m, DEFAULT_POINTS)}
    return _messages(time_ns, image, intrinsics, maps)


def _messages(
    time_ns: int, image: np.ndarray, intrinsics: np.ndarray | None, maps: Mapping[str, np.ndarray]
) -> Iterator[Message]:
    contents = picture_messages(header(time_ns, "camera"), image, intrinsics, maps)
    return (Message(topic, time_ns, content) for topic, content in contents.items())
