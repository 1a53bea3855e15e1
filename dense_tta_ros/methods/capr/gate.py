"""A two-threshold gate, as CAPR's prose has it. Its equation swaps true and false."""

import math

DECAY = 0.8
LEARNT_DECAY = 0.99
CHANGE_THRESHOLDS = (0.1, 0.4)  # in log error: closes within 10%, opens beyond 50%
RESTING_PERIOD = 4  # frames between two looks of a closed gate that sees no change


class Gate:
    """Opens when the average loss rises above `high`, and closes when it falls below `low`."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._average: float | None = None
        self.is_open = True

    def wants_frame(self) -> bool:
        """Whether this frame's loss has to be measured."""
        return True

    def look_again(self) -> None:
        """Have the next frame measured."""

    def observe(self, loss: float) -> None:
        """Take this frame's loss, and decide for the next frame."""
        earlier = loss if self._average is None else self._average
        self._average = DECAY * earlier + (1 - DECAY) * loss
        if abs(self._average) > self._high:
            self.is_open = True
        elif abs(self._average) < self._low:
            self.is_open = False


class ChangeGate(Gate):
    """A gate on how far the error is, up or down, from its level on the frames learnt from.

    The error's own level says more about the scene than about the model, so no threshold on it
    suits both a room and a street. The learnt level starts at zero: a new stream is a change.
    """

    def __init__(self) -> None:
        super().__init__(*CHANGE_THRESHOLDS)
        self._learnt, self._frames_off = 0.0, 0

    def wants_frame(self) -> bool:
        """Its loss takes a whole pass, so a closed gate measures only some frames."""
        self._frames_off -= 1
        return self._frames_off < 0

    def look_again(self) -> None:
        self._frames_off = 0

    def observe(self, loss: float) -> None:
        error = max(loss, 1e-6)
        if self.is_open:
            self._learnt = LEARNT_DECAY * self._learnt + (1 - LEARNT_DECAY) * error
        super().observe(change := math.log(error / self._learnt))
        calm = not self.is_open and abs(change) < self._high
        self._frames_off = (RESTING_PERIOD - 1) * calm
