"""CAPR's two-threshold gate, as the paper's prose has it. Its equation swaps true and false."""

DECAY = 0.8


class Gate:
    """Opens when the average loss rises above `high`, and closes when it falls below `low`."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._average: float | None = None
        self.is_open = True

    def observe(self, loss: float) -> None:
        """Take this frame's loss, and decide for the next frame."""
        self._average = (
            loss if self._average is None else DECAY * self._average + (1 - DECAY) * loss
        )
        if self._average > self._high:
            self.is_open = True
        elif self._average < self._low:
            self.is_open = False
