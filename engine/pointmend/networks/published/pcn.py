"""PCN: Point Completion Network (Yuan et al., 3DV 2018)."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import linear

from pointmend.geometry.neighbours import chamfer
from pointmend.networks.base import Inputs, Network, Prediction
from pointmend.networks.published.blocks import Mlp, make_grid


@dataclass(frozen=True)
class PCNConfig:
    coarse_points: int = 128  # each unfolds into 16
    code_width: int = 1024
    input_points: int = 2048
    hidden_width: int = 512  # of the point-wise layers

    @property
    def output_points(self) -> int:
        return 16 * self.coarse_points


class PCN(Network[PCNConfig]):
    """Two PointNet layers give a code, which predicts coarse points, around each of which a small grid is folded."""

    name = "pcn"
    config_type = PCNConfig
    completes_in_bf16 = False  # its batch norms amplify rounding errors, which changed Chamfer distance by 2%

    def __init__(self, config: PCNConfig) -> None:
        super().__init__(config)
        self.input_points = config.input_points
        width = config.hidden_width
        self.first_conv = Mlp(3, width // 4, width // 2, norm=True)
        self.second_conv = Mlp(width, width, config.code_width, norm=True)
        self.mlp = Mlp(config.code_width, config.code_width, config.code_width, 3 * config.coarse_points)
        self.final_conv = Mlp(config.code_width + 5, width, width, 3, norm=True)

    def _encode_points(self, points: Tensor) -> Tensor:
        # The last linear layer of `first_conv` feeds the first of `second_conv` directly, so their weights are fused.
        hidden, inner = self.first_conv.compute_hidden(points), self.first_conv.last
        outer, norm, activation, _ = self.second_conv
        assert isinstance(outer, nn.Linear)
        global_weight, point_weight = outer.weight.chunk(2, 1)
        shared = linear(inner.pool_output(hidden), global_weight, outer.bias + point_weight @ inner.bias)
        features = linear(hidden, point_weight @ inner.weight) + shared[:, None]
        return self.second_conv.last.pool_output(activation(norm(features.flatten(0, 1))).view_as(features))

    def forward(self, inputs: Inputs, *, probe: bool = False, vote: bool = False) -> Prediction:
        code = self._encode_points(inputs.points)  # (B, N, 3) -> (B, D)
        coarse = self.mlp.predict_points(code)  # (B, M, 3)
        parents = coarse[:, :, None]  # (B, M, 1, 3)
        fine = parents + self.final_conv(code[:, None, None], make_grid(4, 0.05, coarse), parents)  # (B, M, 16, 3)
        return Prediction(coarse, fine.flatten(1, 2), code)

    def supervised_losses(self, inputs: Inputs, prediction: Prediction, truth: Tensor) -> dict[str, Tensor]:
        return {
            "coarse": chamfer(prediction.coarse, truth, squared=True),
            "fine": chamfer(prediction.fine, truth, squared=True),
        }
