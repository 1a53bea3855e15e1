"""CAPR for a robot: the paper's parts, taught by points that are withheld from the input."""

from typing import Any

from torch import Tensor

from dense_tta_ros.methods.capr.paper import CaprPaper
from dense_tta_ros.models.completion.base import Estimate
from dense_tta_ros.models.completion.checkpoint import Checkpoint
from dense_tta_ros.models.losses import supervised_loss
from dense_tta_ros.models.points import at_targets, target_depths
from dense_tta_ros.settings.methods import CaprSettings


class Capr(CaprPaper):
    def __init__(self, checkpoint: Checkpoint, settings: CaprSettings) -> None:
        super().__init__(checkpoint, settings)
        self.withheld_share = settings.withheld_share

    def target_loss(self, estimate: Estimate, targets: Any, proxy_loss: Tensor) -> tuple[Any, Any]:
        if targets is None:
            return super().target_loss(estimate, targets, proxy_loss)
        there = Estimate(*(at_targets(maps, targets) for maps in estimate))
        error = supervised_loss(there, target_depths(targets)).sum()
        # Relative to itself, so that one setting suits a room and a street alike.
        return error / (
            error.detach() + 1e-3
        ), error if self.settings.gate == "error" else proxy_loss

    def watched(self, surveyed: Any, *others: Any) -> Tensor:
        if self.settings.gate != "error":
            return super().watched(surveyed)
        return self.objective(surveyed, *others)[1]

    def change_domain(self) -> None:
        self.gate.look_again()
