"""A simulated camera and a simulated spinning LiDAR."""

from dataclasses import replace

import cv2
import numpy as np

from dense_tta_ros.data.simulation.light import to_srgb
from dense_tta_ros.data.simulation.raycast import Hits, Solid, cast
from dense_tta_ros.data.simulation.scenes import Scene, pose_at
from dense_tta_ros.data.simulation.textures import SIDE
from dense_tta_ros.labels import CLASSES, SKY, VOID
from dense_tta_ros.sensors.projection import pinhole

SUN_DISTANCE_RADII = 20
SHADOW_MAP_PX = 384
ZENITH, HORIZON = np.array([(0.2, 0.38, 0.85), (0.75, 0.82, 0.9)], np.float32)
LIDAR_RANGE_M = 120.0
CLEAR_GLASS_RATE = 0.25


def pixel_rays(intrinsics: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return (3, H, W) rays with z = 1, so that distance along them is depth."""
    row, column = np.mgrid[: shape[0], : shape[1]]
    rays = np.tensordot(np.linalg.inv(intrinsics), [column, row, np.ones(shape[:2])], 1)
    return rays.astype(np.float32)


class Camera:
    """Renders one scene, with shadows, from any pose."""

    def __init__(self, scene: Scene, intrinsics: np.ndarray, shape: tuple[int, int]) -> None:
        self._scene = scene
        self._texture_means = scene.textures.mean((1, 2, 3))
        self._labels = np.array(
            [CLASSES.index(solid.label) if solid.label else VOID for solid in scene.solids],
            np.uint8,
        )
        self._focal_px = intrinsics[0, 0]
        self._rays = pixel_rays(intrinsics, shape)
        x, y, z = -scene.to_sun
        far_m = SUN_DISTANCE_RADII * scene.shadow_radius_m
        position_m = scene.shadow_centre_m + far_m * scene.to_sun
        self._sun_pose = pose_at(position_m, np.arctan2(x, z), -np.arcsin(y))
        sun_shape = (SHADOW_MAP_PX, SHADOW_MAP_PX)
        self._sun = pinhole(SUN_DISTANCE_RADII * SHADOW_MAP_PX / 2, sun_shape)
        self._shadow_map = cast(
            scene.solids, self._sun_pose, pixel_rays(self._sun, sun_shape)
        ).distance

    def render(self, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (H, W, 3) uint8 RGB, exact (H, W) metres (inf on the sky) and train ids."""
        scene = self._scene
        hits = cast(scene.solids, pose, self._rays)
        sky = np.isinf(hits.distance)
        rays = np.tensordot(self._rays, pose[:3, :3].astype(np.float32), (0, 1))
        points_m = rays * np.where(sky, 0, hits.distance)[..., None] + pose[:3, 3].astype(
            np.float32
        )
        normal, albedo = self._surface(hits, points_m)
        facing = (normal @ scene.to_sun.astype(np.float32)).clip(0)
        ambient = 0.8 - 0.2 * normal[..., 1] + 0.1 * normal[..., 0]
        direct = facing * self._sunlit(points_m, normal)
        light = albedo * (scene.ambient * ambient + 1.6 * (1 - scene.ambient) * direct)[..., None]
        light[sky] = HORIZON + (ZENITH - HORIZON) * (-2.5 * rays[sky][:, 1:2]).clip(0, 1)
        labels = np.where(sky, np.uint8(SKY), self._labels[hits.solid])
        return to_srgb(cv2.GaussianBlur(light, (3, 3), 0.55)), hits.distance, labels

    def _surface(self, hits: Hits, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W, 3) normal and albedo under each pixel."""
        normal, albedo = np.zeros((2, hits.solid.size, 3), np.float32)
        order = np.argsort(hits.solid.ravel().astype(np.int16), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(hits.solid.ravel()))[:-1])
        for solid, pixels in zip(self._scene.solids, groups, strict=False):
            if not len(pixels):
                continue
            local_m = (points_m.reshape(-1, 3).take(pixels, 0) - solid.centre_m) @ solid.rotation
            outward = _outward(solid, local_m / solid.half_size_m)
            normal[pixels] = outward @ solid.rotation.T
            axis = np.abs(outward).argmax(1)
            x, y, z = np.floor(local_m.T * (SIDE / solid.tile_m)).astype(np.intp) % SIDE
            texture = self._scene.textures[solid.texture]
            texels = texture[np.where(axis == 1, z, y), np.where(axis == 0, z, x)]
            # Far away a pixel covers many texels, and the texture fades to its mean.
            pixel_m = hits.distance.ravel()[pixels, None] / self._focal_px
            detail = 1 / (1 + pixel_m * SIDE / solid.tile_m / 6)
            albedo[pixels] = solid.colour * (
                texels * detail + self._texture_means[solid.texture] * (1 - detail)
            )
        return normal.reshape(points_m.shape), albedo.reshape(points_m.shape)

    def _sunlit(self, points_m: np.ndarray, normal: np.ndarray) -> np.ndarray:
        texel_m = 2 * float(self._scene.shadow_radius_m) / SHADOW_MAP_PX
        to_map = self._sun @ np.linalg.inv(self._sun_pose)[:3]
        x, y, z = cv2.split(cv2.transform(points_m + 1.5 * texel_m * normal, to_map))
        first_m = cv2.remap(
            self._shadow_map.clip(0, 1e6), x / z, y / z, cv2.INTER_LINEAR, borderValue=[1e6]
        )
        return cv2.GaussianBlur((z < first_m + texel_m).astype(np.float32), (0, 0), 1.2)


def _outward(solid: Solid, unit: np.ndarray) -> np.ndarray:
    """Return (N, 3) normals in the solid's own frame, from points on its unit shape."""
    if solid.shape == "box":
        return np.sign(unit) * np.eye(3)[np.abs(unit).argmax(1)]
    if solid.shape == "cylinder":
        unit = unit * np.where(np.abs(unit[:, 1:2]) > 0.999, (0, 1, 0), (1, 0, 1))
    outward = unit / solid.half_size_m
    return outward / (np.linalg.norm(outward, axis=1, keepdims=True) + 1e-9)


def scan(
    scene: Scene,
    pose: np.ndarray,
    elevations_rad: np.ndarray,
    azimuths_rad: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (beams, steps, 3) returns in the frame of `pose`, NaN where there is none."""
    up, right = np.meshgrid(elevations_rad, azimuths_rad, indexing="ij")
    right = right + rng.uniform(-0.5, 0.5, (len(up), 1)) * (azimuths_rad[1] - azimuths_rad[0])
    rays = np.stack([np.cos(up) * np.sin(right), -np.sin(up), np.cos(up) * np.cos(right)]).astype(
        np.float32
    )
    # Some windows let every pulse through, and the rest return some, as foliage does.
    solids = [
        replace(solid, material="foliage") if solid.material == "glass" else solid
        for solid in scene.solids
        if solid.material != "glass" or rng.random() > CLEAR_GLASS_RATE
    ]
    range_m = cast(solids, pose, rays).distance + rng.normal(0, 0.015, up.shape).astype(np.float32)
    return np.moveaxis(rays * np.where(range_m < LIDAR_RANGE_M, range_m, np.float32(np.nan)), 0, -1)
