"""Cityscapes, and ACDC, which keeps its layout under other names. Labels become train ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dense_tta_ros.data.datasets.files import IMAGE_SUFFIXES, files_by_stem, read_labels
from dense_tta_ros.data.datasets.layout import Layout, absolute, below, find, outside
from dense_tta_ros.data.datasets.lazy_frames import file_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.labels import SCHEMES

NUMBERINGS = {"labelIds": "cityscapes", "labelTrainIds": "trainids"}


@dataclass(frozen=True)
class _Names:
    """Each names a top folder, and recurs in the names of its files."""

    images: str
    labels: str
    split: str

    @property
    def tree(self) -> str:
        return (
            f"{self.images}/{self.split}/*/NAME_{self.images}.png and "
            f"{self.labels}/{self.split}/*/NAME_{self.labels}_labelIds.png"
        )

    def fits(self, path: Path) -> bool:
        """A split fits, and so does one of its sequences or cities."""
        return self.images in absolute(path).parts and any(self._sequences(path))

    def open(self, path: Path) -> Source:
        path = absolute(path)
        top = next(each for each in (path, *path.parents) if each.name == self.images)
        part = path.relative_to(top)
        labels = below(outside(top, self.images), self.labels / part)

        def lazy_frames() -> Iterator[LazyFrame]:
            for folder in self._sequences(path):
                known = (
                    files_by_stem(labels / folder.relative_to(path), (".png",)) if labels else {}
                )
                for name, image in self._images(folder).items():
                    files = (known.get(f"{name}_{self.labels}_{kind}") for kind in NUMBERINGS)
                    maps = {"labels": next(filter(None, files), None)}
                    yield file_frame(image, None, maps, {"labels": _read_train_ids})

        source = listed(path, lazy_frames, "none", self.tree)
        name = " ".join(part.parts) or source.name
        return replace(source, name=name, calibrated=False, label_scheme="trainids")

    def _sequences(self, path: Path) -> Iterator[Path]:
        return find(path, lambda folder: bool(self._images(folder)), 1)

    def _images(self, folder: Path) -> dict[str, Path]:
        ending, files = f"_{self.images}", files_by_stem(folder, IMAGE_SUFFIXES)
        return {stem.removesuffix(ending): files[stem] for stem in files if stem.endswith(ending)}


def _read_train_ids(path: Path) -> np.ndarray:
    labels = read_labels(path)
    try:
        return SCHEMES[NUMBERINGS[path.stem.rpartition("_")[2]]].indices(labels)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _layout(name: str, names: _Names) -> Layout:
    return Layout(name, names.tree, names.fits, names.open)


CITYSCAPES = _layout("cityscapes", _Names("leftImg8bit", "gtFine", "SPLIT"))
ACDC = _layout("acdc", _Names("rgb_anon", "gt", "fog|night|rain|snow/SPLIT"))
