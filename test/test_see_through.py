import cv2
import numpy as np
import pytest

from dense_tta_ros.data.simulation.raycast import Solid, cast
from dense_tta_ros.data.simulation.scenes import Scene, pose_at
from dense_tta_ros.data.simulation.sensors import pixel_rays, scan
from dense_tta_ros.sensors.filters import remove_see_through
from dense_tta_ros.sensors.projection import pinhole, project, transform_points

SHAPE, FOCAL_PX = (360, 640), 700


@pytest.mark.parametrize("beam_gap_deg", [0.2, 0.4, 1.0])
def test_wall_points_seen_past_a_box_go_and_visible_points_stay(beam_gap_deg):
    parts = [((0, 1, 5.5), (1, 1, 0.5)), ((0, 0, 21), (30, 9, 1)), ((0, 2.6, 0), (30, 1, 30))]
    solids = [Solid("box", np.array(at), np.array(half), (1, 1, 1)) for at, half in parts]
    mount, intrinsics = pose_at((0, -0.5, 0)), pinhole(FOCAL_PX, SHAPE)
    angles = np.deg2rad(np.arange(-20, 10, beam_gap_deg)), np.deg2rad(np.arange(-25, 25, 0.2))
    returns = scan(Scene(solids, *[None] * 5), mount, *angles, np.random.default_rng(0))
    sparse_m = project(transform_points(mount, returns.reshape(-1, 3)), intrinsics, SHAPE)
    truth_m = cast(solids, np.eye(4), pixel_rays(intrinsics, SHAPE)).distance

    kept = remove_see_through(sparse_m, FOCAL_PX) > 0
    # Between the box's outline and its outermost returns, nothing shows that a point is hidden.
    rim = np.ones((2 * round(np.deg2rad(beam_gap_deg) * FOCAL_PX) + 3, 9), np.uint8)
    hidden = sparse_m > 2 * cv2.dilate(truth_m, rim)
    assert hidden.sum() > 200
    assert not kept[hidden].any()
    # The far part of the box's top, which the camera sees edge-on, may go either way.
    clear_of_edges = np.abs(sparse_m / cv2.erode(truth_m, np.ones((5, 5), np.uint8)) - 1) < 0.1
    assert kept[(sparse_m > 0) & clear_of_edges].all()


def test_a_few_random_points_indoors_are_all_kept():
    rng = np.random.default_rng(0)
    sparse_m = (rng.uniform(1, 5, SHAPE) * (rng.random(SHAPE) < 0.002)).astype(np.float32)
    np.testing.assert_array_equal(remove_see_through(sparse_m, 500), sparse_m)
