"""The copies of a method, and the one of them that learns."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.methods.method import Example, Method, Update, generator_for
from dense_tta_ros.models.layers import running_statistics
from dense_tta_ros.runtime.devices import in_precision
from dense_tta_ros.runtime.flat import Flat, twin

Blame = Callable[[], AbstractContextManager[None]]


class Replica:
    """A copy of a method with learnt weights of its own, so that each thread can have one.

    `blamed` surrounds every call of the method's own code.
    """

    def __init__(
        self,
        source: Method,
        device: torch.device,
        precision: torch.dtype,
        seed: int,
        blamed: Blame = nullcontext,
    ) -> None:
        learnt = {*source.learnt_weights().values()}
        self.method = twin(source, [x for x in source.parameters() if x not in learnt])
        self.flat = Flat(self.method.learnt_weights(), device)
        self.statistics = running_statistics(self.method, device)
        self.device, self.precision, self._blamed = device, precision, blamed
        self.generator, self._seeds = generator_for(device, seed), np.random.default_rng(seed)
        self._loaded: Tensor | None = None

    def load(self, weights: Tensor | None) -> None:
        """Take a vector that never changes, and is laid out as `flat` is."""
        if weights is not None and weights is not self._loaded:
            self.flat.values.copy_(weights)
            self._loaded = weights

    def given(self, example: Example) -> Example:
        """Take on the statistics that answered an example, and return it for the method's use."""
        if example.statistics is not None:
            self.statistics.values.copy_(example.statistics)
        return replace(example, generator=self.generator)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the method's code in its precision."""
        with in_precision(self.device, self.precision), ExitStack() as stack:
            if not self.method.built_in:
                stack.enter_context(seeded(self.device, int(self._seeds.integers(2**63))))
            with self._blamed():
                yield


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Fix torch's own random numbers, and leave them as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


class Learner:
    """Writes to no tensor that an answer reads, so that the two can run in two threads.

    Attributes:
        source: the weights that it started with.
        average: the moving average of the student's, which is what may answer. Each is new.
    """

    def __init__(self, student: Replica, rate: float) -> None:
        self.student, self.method, self.flat = student, student.method, student.flat
        self.source = self.average = self.flat.values.clone()
        self._optimisers = self.method.make_optimisers(rate)
        self._restored = torch.zeros_like(self.source, dtype=torch.bool)
        for name, mask in self.flat.split(self._restored).items():
            mask.fill_(self.method.is_restored(name))
        self.forget()

    def learn(self, example: Example, rate_factor: float = 1) -> bool:
        """Return whether a step was taken."""
        for optimiser in self._optimisers:
            optimiser.set_rate_factor(rate_factor)
        with self.student.running():
            update = self.method.take_step(self.student.given(example), *self._optimisers)
        if update is not None:
            self._follow(update)
        return update is not None

    def _follow(self, update: Update) -> None:
        flat, values, before = self.flat, self.flat.values, self.average
        average = before.lerp(values, 1 - update.decay)
        for name, decay in update.decays.items():
            own = flat.view(before, name).lerp(flat.view(values, name), 1 - decay)
            flat.view(average, name).copy_(own)
        self.average = average
        if update.restore:
            draws = torch.rand(len(values), generator=self.student.generator, device=values.device)
            values.copy_(self.source.where((draws < update.restore) & self._restored, values))

    @property
    def is_finite(self) -> bool:
        return bool((self.flat.values + self.average).isfinite().all())

    def rewind(self, weights: Tensor) -> None:
        """Go on from `weights`."""
        self.flat.values.copy_(weights)
        self.average = weights
        self.method.change_domain()

    def forget(self) -> None:
        """Clear the optimisers, and whatever else remembers earlier frames."""
        for optimiser in self._optimisers:
            optimiser.forget()
        self.method.forget()
