"""A model with its preprocessing, as one traceable graph."""

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from shiftbench.data import Resize
from shiftbench.tasks import ShiftModule

_ONE = 2**22  # Pillow's weights are fixed-point numbers.


def resample(pixels: Tensor, size: int) -> Tensor:
    """Whole-number pixels (L, A, B, C), resized along L exactly as Pillow's bilinear filter does.

    Floating-point interpolation rounds some pixels otherwise, which can tip a close decision.
    """
    length = pixels.shape[0]
    scale = torch.full((), length).double() / torch.full((), size).double()
    reach, centres = scale.clamp(min=1), (torch.arange(size).double()[:, None] + 0.5) * scale
    first = (centres - reach + 0.5).floor().clamp(min=0).long()
    taps = first + torch.arange(2 * (length // size) + 3)
    weights = (1 - (taps.double() - centres + 0.5).abs() / reach).clamp(min=0) * (taps < length)
    weights = (0.5 + _ONE * weights / weights.sum(1, keepdim=True)).int()[..., None, None, None]
    sums = (pixels[taps.clamp(max=length - 1)].int() * weights).sum(1, dtype=torch.int32)
    return (sums + _ONE // 2) // _ONE


class Deployed(nn.Module):
    """Upright RGB images (N, H, W, 3) of any size, as uint8, to a model's named outputs."""

    def __init__(self, module: ShiftModule, resize: Resize) -> None:
        super().__init__()
        self.module, self._resize = module, resize

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        _, height, width, _ = images.shape
        columns, rows = self._resize.of(width, height)
        pixels = resample(resample(images.permute(2, 1, 0, 3), columns).transpose(0, 1), rows)
        outputs = self.module.outputs(pixels.permute(2, 3, 0, 1).float() / 255)
        if "boxes" in outputs:
            ratios = [
                torch.full((), a) / torch.full((), b) for a, b in ((width, columns), (height, rows))
            ]
            outputs["boxes"] = outputs["boxes"] * torch.stack(2 * ratios)
        return outputs


def trace(module: ShiftModule, resize: Resize) -> ExportedProgram:
    """The graph, for images of any height and width."""
    batch = {0: Dim.DYNAMIC} if module.exports_batches else {}
    example = torch.zeros(2 if batch else 1, 301, 419, 3, dtype=torch.uint8)
    free = {**batch, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    with torch.no_grad():
        return torch.export.export(
            Deployed(module, resize).eval(), (example,), dynamic_shapes=(free,)
        )
