"""CAPR's dual adapters: one residual layer on each branch, the identity at the start."""

from torch import Tensor, nn

from dense_tta_ros.models.contract import CompletionModel, Estimate, Features


class DualAdapted(CompletionModel):
    def __init__(self, model: CompletionModel) -> None:
        super().__init__()
        self.model = model
        self.image_channels, self.depth_channels = model.image_channels, model.depth_channels
        self.image_adapter = nn.Conv2d(model.image_channels, model.image_channels, 3, padding=1)
        self.depth_adapter = nn.Linear(model.depth_channels, model.depth_channels)
        for parameter in self.adapter_parameters():
            nn.init.zeros_(parameter)

    def adapter_parameters(self) -> list[nn.Parameter]:
        return [*self.image_adapter.parameters(), *self.depth_adapter.parameters()]

    def encode(self, image: Tensor, sparse_depth_m: Tensor) -> Features:
        image, depth, context = self.model.encode(image, sparse_depth_m)
        depth_change = self.depth_adapter(depth.movedim(1, -1)).movedim(-1, 1)
        return Features(image + self.image_adapter(image), depth + depth_change, context)

    def decode(self, features: Features) -> Estimate:
        return self.model.decode(features)
