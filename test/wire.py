"""Messages as drivers and image_transport send them, written without the package's decoders."""

import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np

from dense_tta_ros.sensors.messages import COMPRESSED, TYPESTORE, header, image_message

HEAD = header(0, "camera")


def raw(pixels, encoding, padding=0, big_endian=False, head=HEAD):
    ordered = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
    rows = np.pad(ordered.view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    sizes = {"height": len(rows), "width": pixels.shape[1], "step": rows.shape[1]}
    blank = image_message(np.zeros((1, 1), np.uint8), head)
    return replace(blank, encoding=encoding, is_bigendian=big_endian, data=rows.ravel(), **sizes)


def packed(data, form, head=HEAD):
    return TYPESTORE.types[COMPRESSED](head, form, np.frombuffer(data, np.uint8))


def compressed(matrix, suffix, form, head=HEAD, prefix=b""):
    """`matrix` is what OpenCV gets: BGR, for a colour image."""
    return packed(prefix + cv2.imencode(suffix, matrix)[1].tobytes(), form, head)


def compressed_floats(depth_m, head=HEAD, farthest_m=100.0, quantisation=100.0):
    scale = quantisation * (quantisation + 1)
    offset = 1 - scale / farthest_m
    valid = (depth_m > 0) & (depth_m < farthest_m)
    inverse = np.where(valid, scale / np.where(valid, depth_m, 1) + offset, 0).astype(np.uint16)
    prefix = struct.pack("<iff", 0, scale, offset)
    return compressed(inverse, ".png", "32FC1; compressedDepth png", head, prefix)


def png_claiming(width, height):
    """Return a few bytes whose header promises that many pixels."""
    data = bytearray(cv2.imencode(".png", np.zeros((8, 8), np.uint8))[1].tobytes())
    struct.pack_into(">II", data, 16, width, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


def mosaic(rgb, order):
    pixels = np.zeros(rgb.shape[:2], rgb.dtype)
    for index, name in enumerate(order):
        place = np.s_[index // 2 :: 2, index % 2 :: 2]
        pixels[place] = rgb[(*place, "rgb".index(name))]
    return pixels


def yuv422(rgb, luma_first):
    """Pack as BT.601 with its limited range."""
    matrix = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
    y, u, v = np.moveaxis(rgb / 255 @ np.transpose(matrix) + (16, 128, 128), 2, 0)
    chroma = np.stack([u[:, ::2], v[:, ::2]], 2).reshape(y.shape)
    return np.rint(np.dstack([y, chroma] if luma_first else [chroma, y])).astype(np.uint8)


def colour_forms(rgb, head=HEAD):
    """Return one image in every form, by name."""
    bgr, wide = rgb[..., ::-1], rgb.astype(np.uint16) * 257
    pixels = {
        "bgr8": bgr,
        "rgba8": np.dstack([rgb, rgb[..., 0]]),
        "bgra8": np.dstack([bgr, rgb[..., 0]]),
        "rgb16": wide,
        "bgr16": wide[..., ::-1],
        "bayer_grbg16": mosaic(wide, "grbg"),
        **{f"bayer_{x}8": mosaic(rgb, x) for x in ("rggb", "bggr", "gbrg", "grbg")},
        **dict.fromkeys(("yuv422", "uyvy"), yuv422(rgb, luma_first=False)),
        **dict.fromkeys(("yuv422_yuy2", "yuyv"), yuv422(rgb, luma_first=True)),
    }
    files = {
        **dict.fromkeys(("jpeg", "jpg", "JPEG", "rgb8; jpeg compressed bgr8", ""), (bgr, ".jpg")),
        **dict.fromkeys(("png", "image/png", "bgra8; png compressed bgr8"), (bgr, ".png")),
        "rgb8; jpeg compressed rgb8": (rgb, ".jpg"),
        "rgb16; png compressed bgr16": (wide[..., ::-1], ".png"),
        "bayer_rggb8; png compressed ": (mosaic(rgb, "rggb"), ".png"),
    }
    return {name: raw(each, name, 5, True, head) for name, each in pixels.items()} | {
        name: compressed(*each, name, head) for name, each in files.items()
    }
