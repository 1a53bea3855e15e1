"""dense-tta convert"""

from argparse import Namespace

from dense_tta_ros.data.bag import write_bag
from dense_tta_ros.data.readers import open_source


def run(options: Namespace) -> None:
    write_bag(
        open_source(options.source, dict(options.topic)).with_progress("Converting"), options.out
    )
    print(f"Wrote {options.out}")
