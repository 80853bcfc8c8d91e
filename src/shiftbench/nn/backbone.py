"""timm backbones that take images in 0..1 and give float32, whatever they compute in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import get_pretrained_cfg, load_model_config_from_hf, parse_model_name
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shiftbench.errors import InputError, suggestion
from shiftbench.files import read_json
from shiftbench.nn.augment import to_float

_FINEST_DETECTION_STRIDE = 14  # Admits stride 16, and transformers with 14-pixel patches.
_STEM_STRIDE = 4
_TRANSFORMER_IMAGES_ON_CPU = 4
_FIRST_BF16_GPU_GENERATION = 8


def has_native_bf16(device: torch.device) -> bool:
    """Whether bf16 is faster than float32 here, rather than emulated."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= _FIRST_BF16_GPU_GENERATION
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Autocast to `dtype`; nothing for float32."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


@dataclass(frozen=True)
class BackboneSpec:
    """Enough to rebuild a backbone without its original weights or a network.

    Attributes:
        weights: What timm loads the pretrained model from.
        fixed_size: Whether the architecture must be told the image size.
    """

    weights: str
    architecture: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]
    fixed_size: bool

    @classmethod
    def of(cls, name: str, option: str = "--backbone") -> Self:
        """Describe a timm model name, an `hf-hub:` name, or a folder in timm's hub layout."""
        architecture, arguments = name, dict[str, Any]()
        try:
            if Path(name).is_dir():
                saved = read_json(Path(name) / "config.json")
                architecture, arguments = saved["architecture"], saved.get("model_args") or {}
                facts, name = saved.get("pretrained_cfg", saved), f"local-dir:{name}"
            elif (parsed := parse_model_name(name))[0] == "hf-hub":
                facts, architecture, arguments = load_model_config_from_hf(parsed[1])
            else:
                facts = get_pretrained_cfg(name, allow_unregistered=False).to_dict()  # type: ignore[union-attr]
        except Exception as error:
            hint = suggestion(name, [*timm.list_models(), *timm.list_pretrained()])
            raise InputError(
                f"{option} {name} is not a timm model, or a folder with timm's config.json and "
                f"weights: {error}{hint}"
            ) from error
        mean, std = facts.get("mean", IMAGENET_DEFAULT_MEAN), facts.get("std", IMAGENET_DEFAULT_STD)
        fixed_size = bool(facts.get("fixed_input_size"))
        return cls(name, architecture, arguments, list(mean), list(std), fixed_size)

    def create(self, image_size: int, pretrained: bool, **options: Any) -> Any:
        """The timm model. Weights that cannot be loaded are an error, never a random start."""
        if self.fixed_size:
            options["img_size"] = image_size
        if not pretrained:
            return timm.create_model(self.architecture, **(self.arguments | options))
        try:
            return timm.create_model(self.weights, pretrained=True, **options)
        except Exception as error:  # Download clients and file formats each have their own.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot load the pretrained weights of {self.weights}: {reason}\nCheck the "
                "network, or pass --backbone a folder with timm's config.json and weights."
            ) from error


class _Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, net: Any, spec: BackboneSpec, dtype: torch.dtype) -> None:
        super().__init__()
        self.net = net
        self.compute_dtype = dtype
        self._frozen_statistics = False
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1))

    def extra_repr(self) -> str:
        return f"compute_dtype={self.compute_dtype}"

    def freeze_batch_norm(self, *, weights: bool) -> None:
        """Keep the batch-norm statistics fixed in every mode, and optionally scale and shift."""
        self._frozen_statistics = True
        for layer in self.modules():
            if weights and isinstance(layer, _BatchNorm):
                layer.requires_grad_(False)
        self.train(self.training)

    def freeze_stem(self) -> None:
        """Fix the layers up to stride 4. A transformer has none."""
        stages = getattr(self.net, "feature_info", ())
        stages = getattr(stages, "info", stages)
        ends = [i["module"] for i in stages if i["reduction"] <= _STEM_STRIDE]
        prefixes = tuple(f"{name}." for end in ends for name in (end, end.replace(".", "_")))
        named = list(self.net.named_parameters())
        last = max(
            (i for i, (name, _) in enumerate(named) if name.startswith(prefixes)), default=-1
        )
        for _, parameter in named[: last + 1]:
            parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules() if self._frozen_statistics else ():
            if isinstance(layer, _BatchNorm):
                layer.eval()
        return self

    def _run(self, images: Tensor, part: Callable[[Tensor], Any] | None = None) -> Any:
        images = torch.addcmul(-self.mean / self.std, to_float(images), 1 / self.std)
        with autocast(images.device, self.compute_dtype):
            return (part or self.net)(images.contiguous(memory_format=torch.channels_last))


def compile_backbones(module: nn.Module) -> None:
    """Compile their networks in place, which leaves the names of the weights as they are."""
    for part in module.modules():
        if isinstance(part, _Backbone):
            part.net.compile()


class Encoder(_Backbone):
    """Images (N, 3, S, S), uint8 or in 0..1, to pooled features (N, `width`)."""

    def __init__(self, spec: BackboneSpec, size: int, dtype: torch.dtype, pretrained: bool):
        # Asking timm for no classes would make it accept a checkpoint with missing tensors.
        net = spec.create(size, pretrained)
        net.reset_classifier(0)
        super().__init__(net, spec, dtype)
        self._is_transformer = hasattr(net, "patch_embed")
        self.width: int = getattr(net, "head_hidden_size", net.num_features)

    def forward(self, images: Tensor) -> Tensor:
        in_parts = self._is_transformer and images.is_cpu and not self.training
        if in_parts and not torch.compiler.is_exporting():
            return self._run(images, self._in_parts).float()
        return self._run(images).float()

    def _in_parts(self, images: Tensor) -> Tensor:
        """A few images' tokens stay in a CPU's cache from one layer to the next."""
        return torch.cat([self.net(part) for part in images.split(_TRANSFORMER_IMAGES_ON_CPU)])

    def intermediates(self, images: Tensor, **options: Any) -> Any:
        """What timm's `forward_intermediates` gives with these options, in the compute type."""
        if not hasattr(self.net, "forward_intermediates"):
            raise InputError("This method needs a --backbone whose stages timm can tell apart.")
        return self._run(images, partial(self.net.forward_intermediates, **options))


class FeatureMaps(_Backbone):
    """Images of any size to one map for each stride from 16 on, finest first.

    Attributes:
        strides: Image pixels for each cell of each map.
        widths: Channels of each map.
    """

    def __init__(self, spec: BackboneSpec, size: int, dtype: torch.dtype, pretrained: bool):
        if pretrained and spec.weights.startswith("local-dir:"):
            spec.create(size, pretrained)  # Only the whole model checks for missing tensors.
        options = {"dynamic_img_size": True} if spec.fixed_size else {}
        try:
            net = spec.create(size, False, features_only=True, **options)
        except (TypeError, RuntimeError, AssertionError) as error:
            raise InputError(
                f"{spec.architecture} gives no feature maps for images of varying size, which "
                f"detection needs: {error}"
            ) from error
        if pretrained:
            net = spec.create(size, True, features_only=True, **options)
        super().__init__(net, spec, dtype)
        levels = {stride: place for place, stride in enumerate(net.feature_info.reduction())}
        self.strides = [s for s in levels if s >= _FINEST_DETECTION_STRIDE] or [max(levels)]
        self._levels = [levels[stride] for stride in self.strides]
        self.widths = [net.feature_info.channels()[level] for level in self._levels]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self._run(images)
        return [maps[level].float() for level in self._levels]

    def detach_last_stage(self) -> tuple[nn.Module, int]:
        """Remove a ResNet's last stage, to serve as a region head. Returns it and its width."""
        if not hasattr(self.net, "layer4") or self.strides != [16, 32]:
            raise InputError("--method.head c4 needs a ResNet backbone. Use --method.head mlp.")
        stage, self.net.layer4 = self.net.layer4, nn.Identity()
        self.strides.pop()
        self._levels.pop()
        return stage, self.widths.pop()
