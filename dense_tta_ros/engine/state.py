"""Adapted state as a safetensors file. docs/models.md has the format."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from dense_tta_ros.engine.domains import Domain, Memory, Record
from dense_tta_ros.errors import InputError
from dense_tta_ros.models.files import Weights, read_tensors, write_tensors
from dense_tta_ros.runtime.flat import Flat

FORMAT, VERSION = "dense_tta_ros.state", "1"
PARTS = ("examined", "served", "base")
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


def _lasting_keys(source: Weights) -> dict[str, str]:
    """Key a model's weights by their source values: transformers renames them between releases."""
    keys, seen = {}, Counter[str]()
    for name, each in source.items():
        digest = fingerprint([each])[:16]
        seen[digest] += 1
        keys[name] = f"{digest}-{seen[digest]}" if name.startswith("model.") else name
    return keys


class StateFile:
    """Reads and writes the memory of one model, whose fingerprint is `model`."""

    def __init__(self, path: Path, model: str, flat: Flat, source: Tensor) -> None:
        self._path, self._model, self._flat, self._source = path, model, flat, source
        self._keys = _lasting_keys(flat.split(source.cpu()))

    def write(self, memory: Memory) -> None:
        """Replace an earlier state of this model, whole or not at all, and no other file."""
        if self._path.exists():
            self._checked()
        vectors = [
            *dict.fromkeys([self._source, *(getattr(x, part) for x in memory for part in PARTS)])
        ]
        numbers = {vector: index for index, vector in enumerate(vectors)}
        tensors = {
            f"{numbers[vector]}.{self._keys[name]}": each.clone()
            for vector in vectors[1:]
            for name, each in self._flat.split(vector.cpu()).items()
        }
        described = [
            {key: getattr(domain, key) for key in NUMBERS}
            | {part: numbers[getattr(domain, part)] for part in PARTS}
            | {"camera": domain.camera.tolist(), "traits": domain.traits.tolist()}
            | {"record": domain.record._asdict()}
            for domain in memory
        ]
        domains = json.dumps(described)
        metadata = {"format": FORMAT, "version": VERSION, "model": self._model, "domains": domains}
        write_tensors(self._path, tensors, metadata | {"checksum": _checksum(domains, tensors)})

    def read(self) -> Memory:
        sets, described = self._checked()
        vectors = {0: self._source} | {
            number: self._flat.join({name: tensors[key] for name, key in self._keys.items()})
            for number, tensors in sets.items()
        }
        return [
            Domain(
                np.array(each["camera"]),
                np.array(each["traits"]),
                examined=vectors[each["examined"]],
                served=vectors[each["served"]],
                base=vectors[each["base"]],
                record=Record(**each["record"]),
                **{key: each[key] for key in NUMBERS},
            )
            for each in described
        ]

    def _checked(self) -> tuple[dict[int, Weights], list[dict[str, Any]]]:
        """Return the file's sets of weights by number, and its domains."""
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
        sets: dict[int, Weights] = defaultdict(dict)
        for name, each in tensors.items():
            number, _, key = name.partition(".")
            sets[int(number)][key] = each
        shapes = {self._keys[x]: y.shape for x, y in self._flat.split(self._source).items()}
        if any({x: y.shape for x, y in each.items()} != shapes for each in sets.values()):
            raise self._refusal("was learnt with another method, svdp.trained or svdp.prompt_share")
        return sets, json.loads(metadata["domains"])

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"{self._path} {problem}, and is left as it is: move it to start afresh")
