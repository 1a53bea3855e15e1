import os
from pathlib import Path

import pytest

from dense_tta_ros.data.bag import write_bag
from dense_tta_ros.data.readers import open_source, read_samples
from dense_tta_ros.data.simulation.drive import simulated_drive
from dense_tta_ros.settings import SensorSettings


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DENSE_TTA_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DENSE_TTA_DATA does not name a folder of sample data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def drive_bag(tmp_path_factory):
    """Ten simulated frames: two each of clear, fog, night, rain and snow."""
    path = tmp_path_factory.mktemp("bags") / "drive"
    write_bag(simulated_drive(frames_per_segment=2).messages(), path)
    return path


@pytest.fixture(scope="session")
def drive(drive_bag):
    return list(read_samples(open_source(drive_bag), SensorSettings()))
