"""Offers oversized messages with 100 MB of memory to spare, and prints each refusal."""

import io
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import wire
from PIL import Image

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.assembler import Assembler
from dense_tta_ros.sensors.messages import cloud_message
from dense_tta_ros.settings import SensorSettings

Image.new("1", (16_000, 11_000)).save(bomb := io.BytesIO(), "PNG")
cloud = cloud_message(np.ones((1, 3)), wire.HEAD)
offers = [
    ("image", wire.packed(bomb.getvalue(), "png")),
    ("image", wire.packed(wire.png_claiming(60_000, 60_000), "png")),
    ("sparse_depth", wire.packed(bytes(12) + bomb.getvalue(), "16UC1; compressedDepth")),
    ("image", replace(wire.raw(np.zeros((1, 1), np.uint8), "mono8"), width=9000, height=5000)),
    ("points", replace(cloud, width=10_000_001, data=np.zeros(120_000_012, np.uint8))),
]
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000,) * 2)
for topic, message in offers:
    try:
        Assembler(SensorSettings()).add(topic, message)
    except InputError as error:
        print(error)
