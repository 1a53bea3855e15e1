"""How much of what has been learnt may answer.

On data like the source's there is little to learn, and the noise of the steps is a net loss. So
adapted weights are served only as far as they have beaten the source's on withheld points.
"""

DECAY = 0.9


class Trust:
    def __init__(self, min_gain: float) -> None:
        self._min_gain = min_gain
        self._adapted = self._source = 0.0

    def observe(self, adapted_error: float, source_error: float) -> float:
        """Take both errors on a frame not yet learnt from.

        Returns 0 for a recent gain of up to `min_gain`, rising to 1 at twice that.
        """
        self._adapted = DECAY * self._adapted + adapted_error
        self._source = DECAY * self._source + source_error
        gain = 1 - self._adapted / self._source if self._source else 0
        return min(1, max(0, gain / self._min_gain - 1))
