"""Files that appear under their names only once they are whole."""

import glob
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dense_tta_ros.errors import InputError


def cache_folder() -> Path:
    """Return where files are kept that can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dense_tta").expanduser()


def check_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already, and is left as it is")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a place to write a new file or folder at."""
    check_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        check_new(path)
        Path(scratch, path.name).rename(path)


def replace_whole(path: Path, data: bytes) -> None:
    """Write the file, or leave an earlier one as it was, even if the power fails."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        abandoned.unlink(missing_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
