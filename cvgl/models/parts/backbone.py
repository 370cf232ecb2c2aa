"""Any timm network, convolutional or transformer, behind one interface."""

import math
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple, Self

import timm
import torch
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator
from torch import Tensor, nn

from cvgl.models.parts.depthwise import use_fast_depthwise
from cvgl.utils.errors import UsageError
from cvgl.utils.memory import is_out_of_memory
from cvgl.utils.options import Network, Options


class StartingWeights(Options):
    backbone: Network[str] = "resnet18.a1_in1k"
    pretrained: Network[bool] = True

    def without_starting_weights(self) -> Self:
        """For a model that a file is about to fill."""
        return self.model_copy(update={"pretrained": False})


class BackboneRecipe(StartingWeights):
    backbone_weights: Network[Path | None] = None  # a local file to start from, in place of the download
    image_size: Network[int] = Field(224, ge=16, le=4096)
    backbone_args: Network[dict[str, bool | int | float | str]] = Field(default_factory=dict)  # for timm.create_model
    backbone_levels: Network[PositiveInt | None] = None  # keep only the first so many feature levels or blocks
    frozen_groups: NonNegativeInt = 0  # of timm's layer groups, counted from the stem

    @field_validator("backbone_args")
    @classmethod
    def _switches_in_any_case(cls, args: dict[str, Any]) -> dict[str, Any]:
        return {name: {"true": True, "false": False}.get(str(value).lower(), value) for name, value in args.items()}

    def without_starting_weights(self) -> Self:
        args = {name: value for name, value in self.backbone_args.items() if name != "checkpoint_path"}
        return self.model_copy(update={"pretrained": False, "backbone_weights": None, "backbone_args": args})


class Features(NamedTuple):
    map: Tensor  # (B, C, H, W)
    pooled: Tensor  # (B, C), as the network itself pools
    view: str = "drone"


class Backbone(nn.Module):
    """Takes images in [0, 1], and normalises them as its weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, recipe: BackboneRecipe, any_size: bool = False, native_grid: bool = False) -> None:
        """A transformer's position embeddings are cut for `image_size`, unless they keep their `native_grid`."""
        super().__init__()
        self.net: Any = _create(recipe, any_size, native_grid)
        use_fast_depthwise(self.net)
        self.name, self.image_size = recipe.backbone, recipe.image_size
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
        except (RuntimeError, AssertionError, ValueError) as error:  # timm checks sizes in all these ways
            if is_out_of_memory(error) or not self._size_is_at_fault(partial(layers, **options), images):
                raise
            height, width = images.shape[2:]
            raise UsageError(
                f"{self.name} cannot take images of {height} x {width} px; try another image_size, or view_sizes. "
                f"It said: {error}"
            ) from error

    def _size_is_at_fault(self, layers: Callable[[Tensor], Any], images: Tensor) -> bool:
        """Whether a blank image fails at this size, and passes at one that the network was made for."""

        def passes(size_px: Sequence[int]) -> bool:
            try:
                with torch.no_grad():
                    layers(images.new_zeros(2, images.shape[1], *size_px))
            except (RuntimeError, AssertionError, ValueError):
                return False
            return True

        made_for = [self.net.pretrained_cfg["input_size"][1:], (self.image_size, self.image_size)]
        return not passes(images.shape[2:]) and any(map(passes, made_for))

    def forward(self, images: Tensor) -> Features:
        if self.last_level is not None:
            (last,) = self.levels(images, [self.last_level])
            return Features(last.float(), last.float().mean((2, 3)))
        last = self._run(self.net.forward_features, images)
        pooled = self.net.forward_head(last, pre_logits=True)
        if last.ndim == 3:
            patches = last[:, getattr(self.net, "num_prefix_tokens", 0) :]
            rows = round(math.sqrt(patches.shape[1] * images.shape[2] / images.shape[3]))
            last = patches.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)
        elif getattr(self.net, "output_fmt", None) == "NHWC":
            last = last.permute(0, 3, 1, 2)
        return Features(last.float(), pooled.float())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Both ways into the network, whichever a method uses."""
        for name in {"forward_features", "forward_intermediates"} & set(dir(self.net)):
            compiled = torch.compile(getattr(type(self.net), name), *args, **kwargs)
            setattr(self.net, name, MethodType(compiled, self.net))  # so that a deep copy runs its own weights

    @property
    def pooled_channels(self) -> int:
        return self.channels if self.last_level is not None else self.net.head_hidden_size

    def train(self, mode: bool = True) -> Self:
        """A wholly frozen network keeps its batch statistics too."""
        return super().train(mode and any(parameter.requires_grad for parameter in self.parameters()))


def _create(recipe: BackboneRecipe, any_size: bool, native_grid: bool) -> Any:
    name = recipe.backbone
    if not timm.is_model(name):
        nearest = get_close_matches(name, timm.list_pretrained(), n=3)
        raise UsageError(f"timm has no model '{name}'. The nearest are: {', '.join(nearest) or 'none'}.")
    if recipe.backbone_weights and not recipe.backbone_weights.is_file():
        raise UsageError(f"backbone_weights: there is no file {recipe.backbone_weights}.")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:  # an unknown tag
        raise UsageError(f"Cannot create the backbone {name}: {error}") from error
    args: dict[str, Any] = {"num_classes": 0, **recipe.backbone_args}
    if config and config.fixed_input_size:
        if any_size:
            args["dynamic_img_size"] = True
        if not native_grid:
            args["img_size"] = recipe.image_size
    if recipe.backbone_weights:
        args["pretrained_cfg_overlay"] = {"file": str(recipe.backbone_weights), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=recipe.pretrained or bool(recipe.backbone_weights), **args)
    except Exception as error:  # the hub's clients share no base class
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UsageError(f"Cannot create the backbone {name}: {cause}. {_remedy(recipe, args)}") from error


def _remedy(recipe: BackboneRecipe, args: dict[str, Any]) -> str:
    """The weights are to blame only if the bare network can be built."""
    try:
        timm.create_model(recipe.backbone, **{name: args[name] for name in args.keys() - {"checkpoint_path"}})
    except Exception:
        return "Check backbone_args, and whether it takes this input size."
    if file := recipe.backbone_weights or args.get("checkpoint_path"):
        return f"{file} must hold a state_dict of that network."
    return (
        "Its pretrained weights must download from Hugging Face or lie in HF_HOME; otherwise give a file with --set "
        "backbone_weights=FILE, or another backbone. Only pretrained=false starts from random weights."
    )
