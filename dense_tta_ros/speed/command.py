"""Times of `dense-tta run`, from one bag to another."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dense_tta_ros.data.bags.writing import write_bag
from dense_tta_ros.errors import InputError
from dense_tta_ros.speed.case import FRAMES, Case, Figures
from dense_tta_ros.speed.stages import EXTRINSICS, seeded_stream


def time_command(case: Case) -> Figures:
    settings = case.settings() | {"sensors.extrinsics": EXTRINSICS}
    options = [f"--tasks={settings.pop('task')}", *(f"--set={x}={y}" for x, y in settings.items())]
    with tempfile.TemporaryDirectory(prefix="dense-tta-") as scratch:
        frames = itertools.islice(seeded_stream(case.shape, case.points), FRAMES)
        write_bag(itertools.chain(*frames), Path(scratch, "in"))
        command = [sys.executable, "-m", "dense_tta_ros.cli", "run", f"{scratch}/in", *options]
        command.append(f"--out={scratch}/out")
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            said = process.stdout.read() if process.stdout else ""
            usage = os.wait4(process.pid, 0)[2]
    if not (found := re.search(r"in ([\d.]+) ms each \(99th percentile ([\d.]+) ms", said)):
        raise InputError(f"`dense-tta run` failed: {said.strip()}")
    return {
        "command_p50_ms": float(found[1]),
        "command_p99_ms": float(found[2]),
        "command_s": time.perf_counter() - start,
        "command_mb": usage.ru_maxrss / 1e3,
    }
