"""Any timm network, convolutional or transformer, behind one interface."""

import math
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

import timm
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from cvgl.errors import UsageError
from cvgl.models.parts.depthwise import use_fast_depthwise
from cvgl.options import Options


class BackboneRecipe(Options):
    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    image_size: int = Field(224, ge=16, le=4096)
    backbone_args: dict[str, bool | int | float | str] = Field(default_factory=dict)  # for timm.create_model
    backbone_levels: PositiveInt | None = None  # keep only the first so many feature levels or blocks
    frozen_groups: NonNegativeInt = 0  # of timm's layer groups, counted from the stem


class Features(NamedTuple):
    map: Tensor  # (..., C, H, W)
    pooled: Tensor  # (..., C), as the network itself pools


class Backbone(nn.Module):
    """Takes images in [0, 1], and normalises them as its weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, recipe: BackboneRecipe, any_size: bool = False) -> None:
        super().__init__()
        self.net: Any = _create(recipe, any_size)
        use_fast_depthwise(self.net)
        self.name = recipe.backbone
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.net.pretrained_cfg[name])[:, None, None], False)
        self.channels: int = self.net.num_features
        self.last_level = None
        if recipe.backbone_levels:
            self.last_level = recipe.backbone_levels - 1
            self.channels = self.level_info([self.last_level])[0]["num_chs"]
            self.net.prune_intermediate_layers([self.last_level])
            self.net.head = nn.Identity()  # timm's versions leave different parts of it, and so different files
        if recipe.frozen_groups:
            groups = timm.models.group_parameters(self.net, self.net.group_matcher(coarse=True))
            for group in sorted(groups)[: recipe.frozen_groups]:
                for name in groups[group]:
                    self.net.get_parameter(name).requires_grad_(False)

    def level_info(self, levels: Sequence[int] | None = None) -> list[dict[str, Any]]:
        if not hasattr(self.net, "forward_intermediates"):
            raise UsageError(f"timm does not expose the inner layers of {self.name}. Choose another backbone.")
        info = list(self.net.feature_info)
        if levels and max(levels) >= len(info):
            raise UsageError(f"{self.name} has {len(info)} levels, but the recipe asks for {max(levels) + 1}.")
        return info if levels is None else [info[level] for level in levels]

    def levels(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        options = {"norm": True, "stop_early": True, "intermediates_only": True}
        return self._run(self.net.forward_intermediates, images, indices=list(levels), **options)

    def _run(self, layers: Callable[..., Any], images: Tensor, **options: Any) -> Any:
        try:
            return layers((images - self.mean) / self.std, **options)
        except (RuntimeError, AssertionError) as error:  # timm checks sizes in both ways
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise UsageError(
                f"{self.name} failed on images of {images.shape[-1]} px; try another image_size. It said: {error}"
            ) from error

    def forward(self, images: Tensor) -> Features:
        if self.last_level is not None:
            (last,) = self.levels(images, [self.last_level])
            return Features(last.float(), last.float().mean((2, 3)))
        last = self._run(self.net.forward_features, images)
        pooled = self.net.forward_head(last, pre_logits=True)
        if last.ndim == 3:
            patches = last[:, getattr(self.net, "num_prefix_tokens", 0) :]
            last = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).permute(0, 3, 1, 2)
        elif getattr(self.net, "output_fmt", None) == "NHWC":
            last = last.permute(0, 3, 1, 2)
        return Features(last.float(), pooled.float())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Both ways into the network, whichever a method uses."""
        for name in {"forward_features", "forward_intermediates"} & set(dir(self.net)):
            setattr(self.net, name, torch.compile(getattr(self.net, name), *args, **kwargs))

    @property
    def pooled_channels(self) -> int:
        return self.channels if self.last_level is not None else self.net.head_hidden_size

    def train(self, mode: bool = True) -> Self:
        """A wholly frozen network keeps its batch statistics too."""
        return super().train(mode and any(parameter.requires_grad for parameter in self.parameters()))


def _create(recipe: BackboneRecipe, any_size: bool) -> Any:
    name = recipe.backbone
    if not timm.is_model(name):
        nearest = get_close_matches(name, timm.list_pretrained(), n=3)
        raise UsageError(f"timm has no model '{name}'. The nearest are: {', '.join(nearest) or 'none'}.")
    args: dict[str, Any] = {"num_classes": 0, **recipe.backbone_args}
    try:
        config = timm.models.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            args |= {"dynamic_img_size": True} if any_size else {"img_size": recipe.image_size}
        return timm.create_model(name, pretrained=recipe.pretrained, **args)
    except Exception as error:  # the hub's clients share no base class
        remedy = (
            " Its pretrained weights must download from Hugging Face or lie in HF_HOME; otherwise choose "
            "another with --set backbone=NAME. Only pretrained=false starts from random weights."
        )
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(f"Cannot create the backbone {name}: {cause}.{remedy * recipe.pretrained}") from error
