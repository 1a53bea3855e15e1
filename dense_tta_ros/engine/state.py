"""Adapted state as a safetensors file. docs/models.md has the format."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from dense_tta_ros.engine.domains import Domain, Memory, Record
from dense_tta_ros.engine.guard import blend
from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.flat import Flat
from dense_tta_ros.models.files import Weights, read_tensors, write_tensors

FORMAT, VERSION = "dense_tta_ros.state", "1"
NUMBERS = ("frames", "trust", "ranged", "pace")


def fingerprint(tensors: Iterable[Tensor]) -> str:
    """Return a hash of the values, whatever their names and order."""
    digests = (
        hashlib.sha256(each.detach().cpu().reshape(-1).view(torch.uint8).numpy().data).digest()
        for each in tensors
    )
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _checksum(domains: str, tensors: Weights) -> str:
    return hashlib.sha256((domains + fingerprint(tensors.values())).encode()).hexdigest()


class StateFile:
    """Reads and writes the memory of one model, whose fingerprint is `model`."""

    def __init__(self, path: Path, model: str, flat: Flat, source: Tensor) -> None:
        self._path, self._model, self._flat, self._source = path, model, flat, source

    def write(self, memory: Memory) -> None:
        """Replace an earlier state of this model, whole or not at all, and no other file."""
        if self._path.exists():
            self.read()
        tensors: Weights = {}
        described = []
        for index, domain in enumerate(memory):
            for part in ("examined", "base")[: 1 if domain.ranged else 2]:
                if (vector := getattr(domain, part)) is not self._source:
                    named = self._flat.split(vector.cpu()).items()
                    tensors |= {f"{index}.{part}.{name}": each.clone() for name, each in named}
            described.append(
                {key: getattr(domain, key) for key in NUMBERS}
                | {"camera": domain.camera.tolist(), "traits": domain.traits.tolist()}
                | {"record": domain.record._asdict()}
            )
        domains = json.dumps(described)
        metadata = {"format": FORMAT, "version": VERSION, "model": self._model, "domains": domains}
        write_tensors(self._path, tensors, metadata | {"checksum": _checksum(domains, tensors)})

    def read(self) -> Memory:
        try:
            tensors, metadata = read_tensors(self._path)
        except SafetensorError as error:
            raise self._refusal(f"is damaged ({error})") from None
        if metadata.get("format") != FORMAT:
            raise self._refusal("is not adapted state")
        if metadata.get("version") != VERSION:
            raise self._refusal(f"has version {metadata.get('version')}, from a newer release")
        if metadata.get("checksum") != _checksum(metadata.get("domains", ""), tensors):
            raise self._refusal("is damaged (its checksum is wrong)")
        if metadata.get("model") != self._model:
            raise self._refusal("was learnt on another model")
        return [self._domain(*each, tensors) for each in enumerate(json.loads(metadata["domains"]))]

    def _domain(self, index: int, described: dict[str, Any], tensors: Weights) -> Domain:
        examined, base = (self._vector(f"{index}.{x}.", tensors) for x in ("examined", "base"))
        ranged, trust = described["ranged"], described["trust"]
        served = blend(self._source if ranged else base, examined, trust)
        return Domain(
            np.array(described["camera"]),
            np.array(described["traits"]),
            examined,
            served,
            served if ranged else base,
            record=Record(**described["record"]),
            **{key: described[key] for key in NUMBERS},
        )

    def _vector(self, prefix: str, tensors: Weights) -> Tensor:
        named = {x.removeprefix(prefix): y for x, y in tensors.items() if x.startswith(prefix)}
        if not named:
            return self._source
        expected = self._flat.split(self._source)
        if {x: y.shape for x, y in named.items()} != {x: y.shape for x, y in expected.items()}:
            raise self._refusal("was learnt with another svdp.trained or svdp.prompt_share")
        return self._flat.join(named)

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"{self._path} {problem}, and is left as it is: move it to start afresh")
