"""VOID's splits, which its lists define. Each of its sequences is also a plain folder."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dense_tta_ros.data.datasets.files import IMAGE_SUFFIXES, read_intrinsics, read_lines
from dense_tta_ros.data.datasets.layout import Layout, absolute
from dense_tta_ros.data.datasets.lazy_frames import file_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source
from dense_tta_ros.errors import InputError

LISTS = ("train_image.txt", "test_image.txt")
TREE = (
    "void_1500/test_image.txt, which lists "
    "void_1500/data/SEQUENCE/{image|sparse_depth|ground_truth/TIME.png, K.txt}"
)


def _open(file: Path) -> Source:
    file = absolute(file)
    camera = functools.cache(read_intrinsics)

    def lazy_frames() -> Iterator[LazyFrame]:
        for line in read_lines(file):
            # What comes before the sequence's name differs between releases.
            named = file.parent.joinpath("data", *line.replace("\\", "/").split("/")[-3:])
            copies = (named.parent / (named.stem + suffix) for suffix in IMAGE_SUFFIXES)
            if not (image := next(filter(Path.is_file, copies), None)):
                raise InputError(f"{file} lists {named}, which is missing")
            sequence = named.parents[1]
            maps = {x: sequence / x / f"{named.stem}.png" for x in ("ground_truth", "sparse_depth")}
            yield file_frame(image, camera(sequence / "K.txt"), maps)

    name = f"{file.parent.name} {file.name.partition('_')[0]}"
    return replace(listed(file, lazy_frames, "sparse_depth", TREE), name=name)


VOID = Layout("void", TREE, lambda path: path.name in LISTS and path.is_file(), _open)
