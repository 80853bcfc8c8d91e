"""CLIP's image tower, with the class names embedded once by its text tower."""

import logging
import os
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.nn import autocast, to_float


def prompt_for(name: str, template: str) -> str:
    """SUN's `church/indoor` reads `indoor church`, and underscores are spaces."""
    return template.replace("{}", " ".join(reversed(name.split("/"))).replace("_", " "))


def _load(name: str, pretrained: bool) -> tuple[Any, str]:
    try:
        import open_clip
    except ImportError as error:
        raise InputError(
            "CLIP needs the extra. In a checkout: pip install './plugins/ood[clip]'"
        ) from error
    model, _, weights = (
        (f"local-dir:{name}", "", "") if os.path.isdir(name) else name.partition("/")
    )
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # It warns of random weights where saved ones will follow.
    try:
        options = {"load_weights": pretrained, "require_pretrained": pretrained}
        return open_clip.create_model(model, weights or None, **options), model
    except Exception as error:  # Download clients and file formats each have their own.
        raise InputError(f"Cannot load the CLIP model {name}: {error}") from error
    finally:
        logging.disable(disabled)


class CLIPEncoder(nn.Module):
    """Images to CLIP's joint space, like `shiftbench.nn.Encoder`."""

    mean: Tensor
    std: Tensor

    def __init__(self, visual: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.net, self.compute_dtype = visual, dtype
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(visual.preprocess_cfg[name]).view(1, 3, 1, 1))

    def extra_repr(self) -> str:
        return f"compute_dtype={self.compute_dtype}"

    def forward(self, images: Tensor) -> Tensor:
        images = F.interpolate(to_float(images), self.net.image_size, mode="bilinear")
        with autocast(images.device, self.compute_dtype):
            return self.net((images - self.mean) / self.std).float()


def load_clip(blueprint: Blueprint) -> tuple[CLIPEncoder, Tensor]:
    """The image encoder, and the classes' text features (K, D) unless saved ones will follow."""
    model, name = _load(blueprint.method.clip, blueprint.pretrained)
    texts = torch.empty(0, 0)
    if blueprint.pretrained:
        from open_clip import get_tokenizer

        prompts = [prompt_for(label, blueprint.method.prompt) for label in blueprint.classes]
        with torch.no_grad():
            texts = model.eval().encode_text(get_tokenizer(name)(prompts))
    return CLIPEncoder(model.visual, blueprint.dtype), texts
