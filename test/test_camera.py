from dataclasses import replace

import numpy as np
import pytest

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.camera import decode_camera
from dense_tta_ros.sensors.messages import camera_info_message, header
from dense_tta_ros.sensors.topics import is_rectified

SHAPE = (240, 320)
K = np.array([[300.0, 0, 150], [0, 310, 125], [0, 0, 1]])
INFO = camera_info_message(K, SHAPE, header(0, "camera"))


def landing(camera, point):
    """Return the (column, row) that one point is drawn on."""
    return np.argwhere(camera.project(np.array([point], np.float32)))[:, ::-1].tolist()


def plumb_bob(x, y):
    r2 = x * x + y * y
    radial = 1 - 0.3 * r2 + 0.08 * r2**2
    return x * radial + 2 * 0.002 * x * y, y * radial + 0.002 * (r2 + 2 * y * y)


def equidistant(x, y):
    theta = np.arctan(np.hypot(x, y))
    return np.array([x, y]) * theta * (1 + 0.05 * theta**2) / np.hypot(x, y)


@pytest.mark.parametrize(
    ("model", "coefficients", "distort"),
    [
        ("plumb_bob", [0] * 5, lambda x, y: (x, y)),
        ("plumb_bob", [-0.3, 0.08, 0.002, 0, 0], plumb_bob),
        ("equidistant", [0.05, 0, 0, 0], equidistant),
    ],
)
def test_points_land_where_the_lens_formula_says_and_come_back(model, coefficients, distort):
    camera = decode_camera(
        replace(INFO, distortion_model=model, d=coefficients), SHAPE, rectified=False
    )
    for x, y, z in np.random.default_rng(0).uniform((-0.45, -0.35, 1), (0.45, 0.35, 60), (30, 3)):
        point = np.array([x * z, y * z, z], np.float32)
        np.testing.assert_allclose(
            landing(camera, point), [(K @ [*distort(x, y), 1])[:2]], atol=0.51
        )
        np.testing.assert_allclose(
            camera.unproject(camera.project(point[None])), [point], atol=z / 300
        )


def test_distortion_does_not_fold_outside_points_into_view():
    camera = decode_camera(replace(INFO, d=[-0.3, 0, 0, 0, 0]), SHAPE, rectified=False)
    assert landing(camera, (1.8, 0, 1)) == []


def test_a_rectified_image_uses_p_with_its_baseline():
    info = replace(INFO, d=[-0.3, 0, 0, 0, 0], p=[200, 0, 160, -100, 0, 200, 120, 0, 0, 0, 1, 0])
    camera = decode_camera(info, SHAPE, rectified=True)
    assert landing(camera, (1, 1, 5)) == [[180, 160]]
    np.testing.assert_allclose(
        camera.unproject(camera.project(np.float32([[1, 1, 5]]))), [[1, 1, 5]], atol=1e-5
    )


def test_roi_and_binning_move_the_pixels():
    roi = replace(INFO.roi, x_offset=40, y_offset=25, width=200, height=160)
    camera = decode_camera(
        replace(INFO, roi=roi, binning_x=2, binning_y=2), (80, 100), rectified=True
    )
    assert landing(camera, (1, 0, 10)) == [[70, 50]]


def test_the_nearest_point_wins_and_those_behind_are_culled():
    depth_m = decode_camera(INFO, SHAPE, rectified=True).project(
        np.float32([[0, 0, 9], [0, 0, 4], [0, 0, -2], [0, 0, 7]])
    )
    assert depth_m[125, 150] == depth_m.sum() == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": [0] * 9, "p": [0] * 12}, "not calibrated"),
        ({"p": [500, 500, 0, 0, 500, 500, 0, 0, 0, 0, 1, 0]}, "not calibrated"),
        ({"width": 640}, "describes 640x240 images, not 320x240"),
        ({"d": [0.1] * 4, "distortion_model": "fov"}, "unknown distortion: 'fov'"),
    ],
)
def test_unusable_camera_info_is_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        decode_camera(replace(INFO, **change), SHAPE, rectified=False)


def test_a_topic_is_rectified_by_its_own_word_and_not_by_part_of_one():
    names = ["/cam/image_rect_color", "/zed/rgb/rectified", "/direct/image_raw", "/unrectified"]
    assert [is_rectified(name) for name in names] == [True, True, False, False]
