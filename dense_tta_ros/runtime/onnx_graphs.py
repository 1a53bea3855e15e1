"""Frozen networks in ONNX Runtime, for a CPU: export, quantisation and the cache of both."""

import hashlib
import importlib.util
import io
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from dense_tta_ros import __version__
from dense_tta_ros.atomic import cache_folder, replace_whole
from dense_tta_ros.errors import warn

OPSET = 17
MAX_CACHE_BYTES = 1 << 30

_exporting = threading.Lock()  # torch's exporter keeps its state in globals


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its official builds report home by default
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class Session:
    """A graph of one tensor in and one out. Any number of threads may call it at once.

    With no `arena` of its own, it takes turns with torch at the process's freed memory.
    """

    def __init__(self, graph: bytes, threads: int, arena: bool = True) -> None:
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_cpu_mem_arena = options.enable_mem_pattern = arena
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with tempfile.NamedTemporaryFile(prefix="dense-tta-") as file:  # it would hold on to bytes
            file.write(graph)
            file.flush()
            self._session = runtime.InferenceSession(file.name, options, ["CPUExecutionProvider"])

    def __call__(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"input": values.float().numpy()})[0])


class _Part(nn.Module):
    def __init__(self, owner: nn.Module, run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.owner, self.run = owner, run

    def forward(self, values: Tensor) -> Tensor:
        # The exporter has just turned it on, and would print the whole graph if it failed.
        torch._C._jit_set_onnx_log_enabled(False)
        return self.run(values)


class _NoBranching(TorchDispatchMode):
    """A trace would keep the branch that one input took, and answer others wrongly."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError("what it computes depends on the values of its input")
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def exported(
    owner: nn.Module, run: Callable[[Tensor], Tensor], example: Tensor, any_length: bool = False
) -> bytes:
    """Trace `run`, which uses the weights of `owner`. `any_length` frees the input's axis 1."""
    with _NoBranching():
        run(example)
    with _exporting, warnings.catch_warnings(), io.BytesIO() as file:
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Part(owner, run).eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            dynamic_axes={"input": {1: "length"}} if any_length else None,
            opset_version=OPSET,
            # The newer exporter takes several times as long. torch 2.4 has no other.
            **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
        )
        return file.getvalue()


def quantised(graph: bytes, spared: Collection[int] = ()) -> bytes | None:
    """Turn the products with fixed matrices to int8, or return None if there are none.

    Activations are scaled anew at each call, so no data is needed. Convolutions would get slower.
    `spared` numbers the products that stay in fp32, from 0.
    """
    _runtime()
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    def quiet(record: logging.LogRecord) -> bool:
        return "quantiz" not in record.pathname

    model = onnx.load_from_string(graph)
    fixed = {each.name for each in model.graph.initializer}
    products = [x.name for x in model.graph.node if x.op_type == "MatMul" and x.input[1] in fixed]
    if not (chosen := [name for index, name in enumerate(products) if index not in spared]):
        return None
    logging.getLogger().addFilter(quiet)
    with tempfile.TemporaryDirectory(prefix="dense-tta-") as scratch:
        path = Path(scratch, "int8.onnx")
        try:
            quantize_dynamic(model, path, ["MatMul"], per_channel=True, nodes_to_quantize=chosen)
        finally:
            logging.getLogger().removeFilter(quiet)
        return path.read_bytes()


class CachedGraph:
    """A file in the cache, named by all that the graph was made from, with a checksum."""

    def __init__(self, *origin: object) -> None:
        versions = (__version__, torch.__version__, _runtime().__version__)
        name = hashlib.sha256(repr((origin, versions)).encode()).hexdigest()[:32]
        self._path = cache_folder() / "compiled" / name
        self._graph: bytes | None = None  # as it was read

    @property
    def exists(self) -> bool:
        return os.access(self._path, os.R_OK)

    def read(self) -> Iterator[tuple[str, bytes]]:
        """Yield its precision and the graph, unless it is absent or damaged."""
        with suppress(OSError, ValueError):
            precision, checksum, graph = self._path.read_bytes().split(b" ", 2)
            if checksum == _checksum(graph):
                self._graph = graph
                yield precision.decode(), graph

    def write(self, precision: str, graph: bytes) -> None:
        """Keep it, in place of those that have gone unused for longest if there is no room."""
        if graph is self._graph:
            with suppress(OSError):
                self._path.touch()
            return
        try:
            replace_whole(self._path, b" ".join([precision.encode(), _checksum(graph), graph]))
            size = 0
            files = [(path.stat(), path) for path in self._path.parent.glob("[!.]*")]
            for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
                if (size := size + status.st_size) > MAX_CACHE_BYTES and path != self._path:
                    path.unlink(missing_ok=True)
        except OSError as error:
            warn(f"the compiled backbone is not cached, and will be built at each start: {error}")


def _checksum(graph: bytes) -> bytes:
    return hashlib.sha256(graph).hexdigest().encode()
