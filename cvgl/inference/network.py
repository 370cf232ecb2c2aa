"""Anyone's network as an `Embedder`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cvgl.inference.embedder import Compilable, Compiles, OneView, augmented_copies, tensors_digest, tensors_state
from cvgl.utils.errors import UsageError
from cvgl.utils.hardware import Precision, autocast, true_to
from cvgl.utils.hashes import digest
from cvgl.utils.images import Resampling, Size
from cvgl.utils.options import Execution, Inference, Options
from cvgl.utils.source import values_digest

Networks = nn.Module | Mapping[str, nn.Module]
TORCHS_OWN = set(vars(nn.Module())) - {"_forward_hooks", "_forward_pre_hooks"}


class NetworkOptions(Options):
    image_size: Inference[int] = Field(224, ge=1, le=4096)
    view_sizes: Inference[dict[str, Size]] = Field(default_factory=dict)  # height and width, where they differ
    resampling: Inference[Resampling] = "bicubic"
    test_mirror: Inference[bool] = False
    test_rotations: Inference[Literal[1, 2, 4]] = 1
    compile: Execution[Compiles] = "auto"


class NetworkEmbedder:
    """A module from (B, 3, H, W) in [0, 1] to (B, D), or one for each view."""

    def __init__(self, networks: Networks, options: NetworkOptions, precision: Precision, device: torch.device) -> None:
        if isinstance(networks, nn.ModuleDict):
            networks = dict(networks.items())
        self.by_view = dict(networks) if isinstance(networks, Mapping) else None
        members = list(self.by_view.values()) if self.by_view else [networks]
        if not all(isinstance(member, nn.Module) for member in members):
            raise UsageError("evaluate takes a torch.nn.Module, or a mapping from each view's name to one.")
        self.all = nn.ModuleList(members)  # type: ignore[arg-type]
        self.options, self.active_precision, self.device = options, precision, device
        self.views: list[str] = list(self.by_view or ["drone", "satellite"])  # those that `identity` tries

    @property
    def resampling(self) -> Resampling:
        return self.options.resampling

    @property
    def compiles(self) -> Compiles:
        return self.active_precision != "int8" and self.options.compile

    def state(self) -> object:
        return tensors_state(self.all)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with torch.no_grad(), true_to(self.active_precision):
            yield

    def input_size(self, view: str) -> Size:
        return self.options.view_sizes.get(view, (self.options.image_size, self.options.image_size))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """On the device and in evaluation mode, and afterwards as the user had it."""
        modes = {layer: layer.training for layer in self.all.modules()}
        homes = {network: next(iter(network.state_dict().values()), torch.empty(0)).device for network in self.all}
        try:
            self.all.to(self.device).eval()
            yield
        finally:
            for network, home in homes.items():
                network.to(home)
            for layer, training in modes.items():
                layer.training = training

    def embed_batch(self, images: Tensor, view: str) -> Tensor:
        with self.evaluating():
            return self.as_module(view)(images)

    def as_module(self, view: str) -> nn.Module:
        if self.by_view and view not in self.by_view:
            raise UsageError(f"The task has {view} images, but there are networks only for {', '.join(self.by_view)}.")
        network = self.by_view[view] if self.by_view else self.all[0]
        if isinstance(network, Compilable):  # one of cvgl's own models, which sees to its own copies and precision
            return network.as_module(view)

        def summed(images: Tensor) -> Tensor:
            copies = augmented_copies(images, self.options.test_rotations, self.options.test_mirror)
            return F.normalize(torch.stack([self._vectors(network, copy) for copy in copies]).sum(0))

        return OneView(network, summed)

    def structure(self) -> str:
        """A hash of the layers' code, settings and hooks, without their weights."""
        layers = [(type(layer), _settings(layer)) for layer in self.all.modules()]
        return values_digest(list(self.by_view or ()), layers)

    def weights(self) -> str:
        return tensors_digest(self.all.state_dict() | dict(self.all.named_buffers()))

    def identity(self) -> str:
        """Python can change a network in ways that no inspection sees, so its answers on a probe count too."""
        answers = {}
        for view in self.views:
            probe = torch.rand(2, 3, *self.input_size(view), generator=torch.Generator().manual_seed(0))
            probe[1] = probe[1, :, :1, :1].lerp(probe[1].sort(-1).values, 0.5)  # smooth, as photos are
            answers[view] = self.embed_batch(probe.to(self.device), view)
        options = self.options.model_dump(exclude={"compile"})
        return digest(
            self.structure(), self.weights(), tensors_digest(answers), options, self.active_precision, self.device.type
        )

    def _vectors(self, network: nn.Module, images: Tensor) -> Tensor:
        dtype = next((weight.dtype for weight in network.parameters() if weight.is_floating_point()), images.dtype)
        with autocast(self.device, self.active_precision):
            vectors = network(images.to(dtype).contiguous())
        if (
            not isinstance(vectors, Tensor)
            or vectors.shape[:1] != images.shape[:1]
            or vectors.squeeze((-1, -2)).ndim > 2
        ):
            found = tuple(vectors.shape) if isinstance(vectors, Tensor) else f"a {type(vectors).__name__}"
            raise UsageError(f"The network must turn (B, 3, H, W) images into (B, D) vectors; it gave {found}.")
        return vectors.float().reshape(len(images), -1)


def _settings(layer: nn.Module) -> dict[str, Any]:
    if isinstance(recipe := getattr(layer, "recipe", None), Options):  # the rest of a cvgl model is its history
        return recipe.model_dump()
    settings = {name: value for name, value in vars(layer).items() if name not in TORCHS_OWN}
    # Hooks are filed under numbers that differ from one process to the next.
    return settings | {
        name: list(settings[name].values()) for name in ("_forward_hooks", "_forward_pre_hooks") if name in settings
    }
