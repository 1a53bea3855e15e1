"""How a data set is laid out, and finding its parts wherever the archives were unpacked."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dense_tta_ros.data.datasets.files import in_time_order
from dense_tta_ros.data.source import Source
from dense_tta_ros.errors import InputError

WRAPPERS = 2  # folders that unpacking may put around an archive's own


@dataclass(frozen=True)
class Layout:
    """One kind of recording on disk.

    Attributes:
        name: as a sequence file's `data_set` spells it.
        tree: the files that are read, as messages show them.
        fits: whether a path can be opened.
    """

    name: str
    tree: str
    fits: Callable[[Path], bool]
    open: Callable[[Path], Source]


def absolute(path: Path) -> Path:
    """Links stay as they are: a linked folder has its companions beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def subfolders(folder: Path) -> list[Path]:
    """List them in order, less those that desktops and archivers add."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
    own = (name for name in names if not name.startswith((".", "__MACOSX")))
    return [folder / name for name in sorted(own, key=in_time_order)]


def find(
    root: Path, fits: Callable[[Path], bool], depth: int, limit: int | None = None
) -> Iterator[Path]:
    """Yield the folders that fit, nearest first, without looking inside those.

    At most `limit` folders are tried on each of the `depth` levels below `root`.
    """
    level = [root]
    for remaining in range(depth, -1, -1):
        deeper = []
        for folder in level[:limit]:
            try:
                if fits(folder):
                    yield folder
                elif remaining:
                    deeper += subfolders(folder)
            except PermissionError:  # such as a disk's lost+found
                if folder == root:
                    raise
        level = deeper


def below(root: Path, part: str | Path, depth: int = WRAPPERS) -> Path | None:
    """Return `root / part`, or the same inside the nearest folders that wrap it."""
    holders = find(root, lambda folder: (folder / part).exists(), depth)
    return next((folder / part for folder in holders), None)


def outside(folder: Path, archives: str) -> Path:
    """Climb out of the folders that are named after archives that start so."""
    while folder.name.startswith(archives):
        folder = folder.parent
    return folder


def locate(
    root: Path, part: Path, fits: Callable[[Path], bool], upward: bool = True
) -> Path | None:
    """Find a part of a download, though `root` is a little above or below where it unpacked.

    Without `upward`, what lies beside `root` is never taken.
    """
    if fits(root / part):
        return root / part
    if not part.parts or part.is_absolute():
        return None
    beside = absolute(root).parent / part
    if absolute(root).name == part.parts[0] and fits(beside):
        return beside
    found = [each / part for each in find(root, lambda folder: fits(folder / part), WRAPPERS + 1)]
    if len(found) > 1:
        raise InputError(f"both {found[0]} and {found[1]} fit: name the folder of one of them")
    if not found:
        return beside if upward and fits(beside) else None
    return found[0]
