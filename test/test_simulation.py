import numpy as np
import pytest

from dense_tta_ros.data.simulation.light import to_linear
from dense_tta_ros.data.simulation.raycast import Solid, cast
from dense_tta_ros.data.simulation.scenes import pose_at
from dense_tta_ros.data.simulation.sensors import pinhole, pixel_rays
from dense_tta_ros.data.simulation.weather import (
    AIRLIGHT,
    WEATHERS,
    weather_frame,
    weather_image,
    weather_ranges,
)

INSIDE = {
    "box": lambda p: np.abs(p).max(-1) < 1,
    "ellipsoid": lambda p: (p**2).sum(-1) < 1,
    "cylinder": lambda p: (p[..., 0] ** 2 + p[..., 2] ** 2 < 1) & (np.abs(p[..., 1]) < 1),
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", INSIDE)
def test_casting_agrees_with_marching(shape, seed):
    rng = np.random.default_rng(seed)
    turn = pose_at((0, 0, 0), *rng.normal(0, 0.3, 3))[:3, :3]
    solid = Solid(
        shape,
        np.array([1.5, 0, rng.uniform(1, 4)]),
        rng.uniform((0.4, 0.5, 2), (0.7, 2, 5)),
        (1, 1, 1),
        rotation=turn,
    )
    pose, rays = (
        pose_at((-1, 0, 0), *rng.normal(0, 0.1, 3)),
        pixel_rays(pinhole(10, (20, 30)), (20, 30)),
    )
    steps = np.arange(0.05, 12, 0.005)
    points = (rays.T[:, :, None] * steps[:, None]) @ pose[:3, :3].T + pose[:3, 3]
    inside = INSIDE[shape]((points - solid.centre_m) @ turn / solid.half_size_m)
    marched = np.where(inside.any(-1), steps[inside.argmax(-1)], np.inf).T
    assert np.isfinite(marched).sum() > 5
    assert np.isclose(cast([solid], pose, rays).distance, marched, atol=0.006).mean() > 0.995


def test_the_drives_lidar_agrees_with_its_ground_truth(drive):
    sparse_m = drive[0].frame.sparse_depth_m
    assert np.median(np.abs(sparse_m - drive[0].truth_m)[sparse_m > 0]) < 0.05
    assert [sample.segment for sample in drive[::2]] == ["clear", "fog", "night", "rain", "snow"]


def test_fog_leaves_two_percent_of_contrast_at_its_visibility():
    black, depth_m = np.zeros((60, 90, 3), np.uint8), np.full((60, 90), 75, np.float32)
    foggy = weather_image("fog", black, depth_m, pinhole(100, (60, 90)), np.random.default_rng(0))
    assert 1 - (to_linear(foggy) / AIRLIGHT).mean() == pytest.approx(0.02, abs=0.006)


@pytest.mark.parametrize(
    ("weather", "lost", "false", "within_m"),
    [
        ("fog", 1 - 0.02 ** (2 * 20 / 75), 0.01, 8),
        ("night", 0, 0, 0),
        ("rain", 0.15, 0, 0),
        ("snow", 0.1, 0.03, 15),
    ],
)
def test_lidar_loses_and_invents_returns_at_the_stated_rates(weather, lost, false, within_m):
    range_m = weather_ranges(weather, np.full(200_000, 20.0), np.random.default_rng(0))
    invented = range_m[(range_m > 0) & (range_m < 19.8)]
    assert (range_m == 0).mean() == pytest.approx(lost * (1 - false), abs=0.003)
    assert len(invented) / len(range_m) == pytest.approx(false, abs=0.001)
    assert (invented <= within_m).all()


@pytest.mark.parametrize("weather", WEATHERS)
def test_weather_is_seeded_and_visible(drive, weather):
    clear = drive[0].frame
    first, second = (weather_frame(weather, clear, np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_array_equal(first.image, second.image)
    np.testing.assert_array_equal(first.sparse_depth_m, second.sparse_depth_m)
    assert np.abs(first.image.astype(int) - clear.image).mean() > 10
