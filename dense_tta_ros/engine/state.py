"""Adapted state as a safetensors file. docs/models.md has the format."""

import hashlib
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.guard.domains import Domain, Memory, Record
from dense_tta_ros.models.files import Weights, read_tensors, write_tensors
from dense_tta_ros.runtime.flat import Flat, fingerprint

FORMAT, VERSION, READABLE = "dense_tta_ros.state", "2", ("1", "2")
# A domain's fields by their names in the file.
SETS = {"examined": "validated", "served": "active", "base": "fallback"}
NUMBERS = {"frames": "frames", "trust": "share", "ranged": "ranged", "pace": "rate_factor"}
RECORD = ("exams", *Record._fields[1:])
ADDED = ("placement",)  # since version 1, where they are the source's


class WrongWeightsError(InputError):
    """A sound state does not fit the model, or the weights of it that the method learns."""


def _checksum(domains: str, tensors: Weights) -> str:
    return hashlib.sha256((domains + fingerprint(tensors.values())).encode()).hexdigest()


def _digest(tensor: Tensor) -> str:
    return fingerprint([tensor])[:16]


def _lasting_keys(source: Weights) -> dict[str, str]:
    """Key a model's weights by their source values: transformers renames them between releases."""
    keys, seen = {}, Counter[str]()
    for name, each in source.items():
        digest = _digest(each)
        seen[digest] += 1
        keys[name] = f"{digest}-{seen[digest]}" if name.startswith("model.") else name
    return keys


class StateFile:
    """Reads and writes the memory of one model, whose fingerprint is `model`.

    `resized` is as in `Parts`.
    """

    def __init__(self, path: Path, model: str, flat: Flat, source: Tensor, resized: bool) -> None:
        self._resized = resized
        self._path, self._model, self._flat, self._source = path, model, flat, source
        self._keys = _lasting_keys(flat.split(source.cpu()))

    def write(self, memory: Memory) -> None:
        """Replace an earlier state of this model, whole or not at all, and no other file."""
        if self._path.exists():
            self._checked()
        vectors = [
            *dict.fromkeys(
                [self._source, *(getattr(x, part) for x in memory for part in SETS.values())]
            )
        ]
        numbers = {vector: index for index, vector in enumerate(vectors)}
        tensors = {
            f"{numbers[vector]}.{self._keys[name]}": each.clone()
            for vector in vectors[1:]
            for name, each in self._flat.split(vector.cpu()).items()
        }
        described = [
            {key: getattr(domain, name) for key, name in NUMBERS.items()}
            | {key: numbers[getattr(domain, name)] for key, name in SETS.items()}
            | {"camera": domain.camera.tolist(), "traits": domain.traits.tolist()}
            | {"record": dict(zip(RECORD, domain.record, strict=True))}
            for domain in memory
        ]
        domains = json.dumps(described)
        metadata = {"format": FORMAT, "version": VERSION, "model": self._model, "domains": domains}
        metadata |= {"resized": "true"} if self._resized else {}
        write_tensors(self._path, tensors, metadata | {"checksum": _checksum(domains, tensors)})

    def read(self) -> Memory:
        sets, described = self._checked(same_input=self._resized)
        vectors = {0: self._source} | {
            number: self._flat.join({name: tensors[key] for name, key in self._keys.items()})
            for number, tensors in sets.items()
        }

        def domain(each: dict[str, Any]) -> Domain:
            fields = {name: each[key] for key, name in NUMBERS.items()}
            fields |= {name: vectors[each[key]] for key, name in SETS.items()}
            record = Record(*(each["record"][key] for key in RECORD))
            return Domain(
                np.array(each["camera"]), np.array(each["traits"]), record=record, **fields
            )

        return [*map(domain, described)]

    def _checked(self, same_input: bool = False) -> tuple[dict[int, Weights], list[dict[str, Any]]]:
        """Return the file's sets of weights by number, and its domains."""
        try:
            tensors, metadata = read_tensors(self._path)
        except SafetensorError as error:
            raise self._refusal(f"is damaged ({error})") from None
        if metadata.get("format") != FORMAT:
            raise self._refusal("is not adapted state")
        if metadata.get("version") not in READABLE:
            raise self._refusal(f"has version {metadata.get('version')}, from a newer release")
        if metadata.get("checksum") != _checksum(metadata.get("domains", ""), tensors):
            raise self._refusal("is damaged (its checksum is wrong)")
        if metadata.get("model") != self._model:
            raise self._refusal("was learnt on another model", WrongWeightsError)
        if same_input and "resized" not in metadata:
            raise self._refusal("was learnt at full size", WrongWeightsError)
        source = {self._keys[x]: y for x, y in self._flat.split(self._source).items()}
        sets: dict[int, Weights] = defaultdict(lambda: {x: source[x] for x in ADDED if x in source})
        for name, each in tensors.items():
            number, _, key = name.partition(".")
            # A weight that still has its source value need not be one that is learnt here.
            if key in source or not key.startswith(_digest(each)):
                sets[int(number)][key] = each
        shapes = {key: each.shape for key, each in source.items()}
        if any({x: y.shape for x, y in each.items()} != shapes for each in sets.values()):
            problem = "was learnt with another method, svdp.trained or svdp.prompt_share"
            raise self._refusal(problem, WrongWeightsError)
        return sets, json.loads(metadata["domains"])

    def _refusal(self, problem: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self._path} {problem}, and is left as it is: move it to start afresh")
