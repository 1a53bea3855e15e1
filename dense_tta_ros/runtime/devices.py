"""The choice of device and precision, and getting a frame there."""

import functools
import platform
import time
import timeit
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.errors import InputError, warn

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
AMPERE = 8  # the first compute capability with bf16


def choose_device(name: str) -> torch.device:
    automatic = name == "auto"
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if automatic else name)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name!r} is not available: torch sees {torch.cuda.device_count()} GPUs"
        )
    try:  # a build of torch lists cards that it has no kernels for
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        problem = f"torch {torch.__version__} cannot run on {device}: {str(error).splitlines()[0]}"
        if not automatic:
            raise InputError(problem) from None
        warn(f"using the CPU, as {problem}")
        return torch.device("cpu")
    return device


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kind = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()} CPU"
    bf16 = "with" if has_fast_bf16(device) else "without"
    return f"{kind} {bf16} bf16 instructions, {torch.get_num_threads()} threads"


@functools.cache
def has_fast_bf16(device: torch.device) -> bool:
    """Time a matrix product. A CPU with no bf16 instructions is several times slower in it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= AMPERE
    full_s, half_s = (
        # This thread's own time, which other processes hardly change.
        min(timeit.repeat(partial(torch.mm, *pair), timer=time.thread_time, number=1))
        for pair in (torch.ones(2, 384, 384, dtype=x) for x in (torch.float32, torch.bfloat16))
    )
    return half_s < 1.5 * full_s


def half_precision(device: torch.device) -> torch.dtype:
    """Return the quickest type there: fp32 on a CPU with no bf16."""
    if has_fast_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def in_precision(device: torch.device, precision: torch.dtype) -> AbstractContextManager:
    """A cast that is cached under `no_grad` would give a later pass no gradient, so none is."""
    if precision == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, precision, cache_enabled=False)


@contextmanager
def on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Work on a CUDA stream, and finish, so that other streams may use the results."""
    if stream is None:
        yield
        return
    try:
        with torch.cuda.device(stream.device), torch.cuda.stream(stream):
            yield
    finally:
        stream.synchronize()


def finish_work(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def host_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def uploaded(values: Tensor, device: torch.device) -> Tensor:
    """An upload from pageable memory would wait for the GPU."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values


def unit_image(image: Tensor) -> Tensor:
    """Turn (H, W, 3) uint8 into (1, 3, H, W) in 0-1."""
    planes = image[None].permute(0, 3, 1, 2)
    return planes.to(torch.float32, memory_format=torch.contiguous_format).div_(255)
