"""Times of adapt_node over DDS, from a frame's publication to its answer's arrival."""

import json
import re
import tempfile
from pathlib import Path

from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.launch.local import LocalGraph
from dense_tta_ros.ros.launch.plan import NodeSpec
from dense_tta_ros.speed.case import Case, Figures
from dense_tta_ros.speed.stages import EXTRINSICS


def time_nodes(case: Case) -> Figures:
    settings = case.settings() | {"sensors.extrinsics": EXTRINSICS}
    with tempfile.TemporaryDirectory(prefix="dense-tta-") as scratch:
        out, log = Path(scratch, "figures.json"), Path(scratch, "log")
        probing = {
            "height": case.shape[0],
            "width": case.shape[1],
            "points": case.points,
            "seconds": case.seconds,
            "task": settings["task"],
            "out": str(out),
        }
        try:
            with LocalGraph() as graph, log.open("wb") as output:
                node = graph.start(NodeSpec("adapt_node", "timed", settings), output)
                graph.wait(graph.start(NodeSpec("probe_node", "probe", probing), output))
                (peak_kb,) = re.findall(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text()
                )
        except InputError as error:
            raise InputError(f"{error}: {log.read_text('utf-8').strip()}") from None
        return json.loads(out.read_bytes()) | {"node_mb": int(peak_kb) / 1e3}
