"""WARG: aligns a graph of the rover's terrain with the map, to find the camera."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from cvgl.geometry import Frame, Map
from cvgl.inference.batches import as_float
from cvgl.models.parts.backbone import Backbone, BackboneRecipe
from cvgl.models.parts.frozen import FrozenOutputs
from cvgl.models.parts.losses import learned_logit_scale
from cvgl.models.parts.samplers import cycle
from cvgl.models.parts.search import Evidence
from cvgl.models.pose import PoseMethod, PoseRecipe
from cvgl.models.presets import shipped_presets
from cvgl.models.schedule import TrainingRecipe
from cvgl.models.trainable import Trainable
from cvgl.models.warg.alignment import MapField, agreement
from cvgl.models.warg.augment import degrade, move_maps, relight
from cvgl.models.warg.decoders import DPT, Encoder, LightDecoder
from cvgl.models.warg.graph import Graph, Selection, build_graph
from cvgl.utils.distributed import my_rows, whole
from cvgl.utils.errors import UsageError, not_finite
from cvgl.utils.images import resize
from cvgl.utils.options import Network

TAPPED_BLOCKS = {24: [4, 11, 17, 23], 12: [2, 5, 8, 11]}
LOADED_BYTES = 2**30  # of training frames kept in memory
FROZEN_PASS_PIXELS = 2**21
View = Literal["rover", "map"]


class WARGRecipe(TrainingRecipe, PoseRecipe, BackboneRecipe):
    map_size: Network[int | None] = Field(None, ge=32, le=4096)  # None: as image_size
    decoder: Network[Literal["dpt", "light"]] = "dpt"
    share_weights: Network[bool] = True  # between the views
    nodes_per_scale: int = Field(64, ge=1, le=4096)
    node_selection: Selection = "salient"
    # Lengths are shares of the map's side, which is 167.82 m on LuSNAR.
    max_range: PositiveFloat | None = None  # of a node from the camera
    negative_reach: PositiveFloat = 8 / 167.82  # times a map's stride
    map_shift: NonNegativeFloat = 70 / 167.82
    negatives: PositiveInt | None = None  # random ones per stride; None: a 32 x 32 grid
    augmentation: Literal["full", "written", "light", "none"] = "full"  # see `degrade`
    min_size: PositiveInt | None = None  # each batch is resized to between this and full size
    share_map: bool = False  # a batch's frames lie on one map, which is encoded once


class WARG(Trainable, PoseMethod):
    revision = 2
    calibrates = True
    presets = shipped_presets("warg")
    not_copied = (*Trainable.not_copied, "_encoded", "_frozen")
    _frozen: FrozenOutputs | None = None  # during a training, which validates on the same images again and again
    recipe: WARGRecipe

    def build(self) -> None:
        recipe = self.recipe
        self.backbone = Backbone(recipe, any_size=True, native_grid=True).requires_grad_(False)
        info = self.backbone.level_info()[: recipe.backbone_levels]
        tokens = info[0]["reduction"] == info[-1]["reduction"]
        self.levels = list(range(len(info)))[-4:]
        if tokens:
            self.levels = TAPPED_BLOCKS.get(len(info)) or [-(-len(info) * n // 4) - 1 for n in (1, 2, 3, 4)]
        if recipe.decoder == "dpt" and len(self.levels) < 4:
            raise UsageError("The DPT decoder needs four backbone levels. Raise backbone_levels, or set decoder=light.")
        self.multiple_px: int = info[0]["reduction"] if tokens else 16
        decoder = DPT if recipe.decoder == "dpt" else LightDecoder
        channels = [info[level]["num_chs"] for level in self.levels]
        self.strides = decoder.strides
        self.encoders = nn.ModuleList(Encoder(decoder(channels, tokens)) for _ in range(2 - recipe.share_weights))
        self.logit_scale = learned_logit_scale()
        self.set_calibration(None)

    def size_px(self, view: View) -> int:
        wanted = (view == "map" and self.recipe.map_size) or self.recipe.image_size
        return max(round(wanted / self.multiple_px), 2) * self.multiple_px

    def forward(self, images: Tensor, view: View) -> list[Tensor]:
        """Square images in [0, 1] to a pyramid of features, with saliency as the last channel."""
        return self.decode(self.frozen_levels(images), images.shape[-1], view)

    def frozen_levels(self, images: Tensor) -> list[Tensor]:
        distinct, step = sorted(set(self.levels)), max(FROZEN_PASS_PIXELS // images.shape[-1] ** 2, 1)
        images = images.contiguous(memory_format=torch.channels_last)
        with self.autocast():
            parts = [self.backbone.levels(some, distinct) for some in images.split(step)]
        levels = parts[0] if len(parts) == 1 else [torch.cat(level) for level in zip(*parts, strict=True)]
        return [levels[distinct.index(level)] for level in self.levels]

    def decode(self, levels: Sequence[Tensor], size_px: int, view: View) -> list[Tensor]:
        """In fp32, as the authors run it. In half precision, neighbouring saliencies would also tie."""
        return self.encoders[-1 if view == "map" else 0]([level.float() for level in levels], size_px)

    def encode(self, rgb: np.ndarray, view: View) -> list[Tensor]:
        pixels = resize(rgb, self.size_px(view))
        images = as_float(torch.tensor(pixels, device=self.device)[None])
        if self._frozen is None:
            pyramid = self(images, view)
        else:
            pyramid = self.decode(self._frozen.of(images, self.frozen_levels), len(pixels), view)
        if not all(level.sum().isfinite() for level in pyramid):
            raise not_finite(f"a {view} image")
        return pyramid

    def encode_map(self, map: Map) -> MapField:
        return MapField(self.encode(map.image, "map"))

    def graph(self, frame: Frame, map: Map) -> Graph:
        depth_m, rays = (
            torch.tensor(array, dtype=torch.float32, device=self.device)[None]
            for array in (
                self._in_range(frame.depth_at(self.size_px("rover")), frame, map),
                frame.unit_to_ray,
            )
        )
        pyramid = self.encode(frame.image, "rover")
        return build_graph(pyramid, depth_m, rays, self.recipe.nodes_per_scale, self.recipe.node_selection, [0])

    def weigh(self, frame: Frame, map: Map, encoded_map: MapField, axis_m: Tensor) -> Evidence | None:
        projection = axis_m.new_tensor(map.unit_projection(frame.prior_m))
        return self.align(self.graph(frame, map), encoded_map, projection, axis_m)

    def align(self, graph: Graph, field: MapField, projection: Tensor, axis_m: Tensor) -> Evidence | None:
        scale = self.logit_scale.exp()

        def exact(offsets_m: Tensor) -> Tensor:
            return scale * agreement(graph, field.pyramid, projection[None], F.pad(offsets_m, (0, 1))[None])[0][0]

        approximate = field.approximate_agreement(graph, projection, axis_m)
        return None if approximate is None else Evidence(scale * approximate, exact)

    def _in_range(self, depth_m: np.ndarray, frame: Frame, map: Map) -> np.ndarray:
        if self.recipe.max_range is None:
            return depth_m
        return depth_m * (depth_m < self.recipe.max_range * map.side_m(frame.prior_m[2]))

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        super().attach(table, seed)
        size_px, map_loaders = self.size_px("rover"), dict(zip(table.map_id, table["map"], strict=True))

        @lru_cache(64)
        def load_map(map_id: str) -> tuple[Map, np.ndarray]:
            map = map_loaders[map_id]()
            return map, resize(map.image, self.size_px("map"))

        @lru_cache(LOADED_BYTES // (7 * size_px**2 + 3 * self.size_px("map") ** 2))
        def load(row: int) -> dict[str, np.ndarray]:
            sample = self.table.iloc[row]
            frame, (map, map_image) = sample.frame(), load_map(sample.map_id)
            return {
                "images": resize(frame.image, size_px),
                "maps": map_image,
                "depth_m": self._in_range(frame.depth_at(size_px), frame, map),
                "unit_to_ray": frame.unit_to_ray.astype(np.float32),
                # About the true position, which is therefore the offset zero.
                "projection": map.unit_projection((sample.x_m, sample.y_m, frame.prior_m[2])).astype(np.float32),
                "map_side_m": np.array(map.side_m(frame.prior_m[2]), np.float32),
            }

        self._load, self._frozen = load, FrozenOutputs()

    def on_fit_end(self) -> None:
        super().on_fit_end()
        self._frozen = None

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        size = self.recipe.batch_size
        groups = (
            self.table.groupby("map_id", sort=False).indices.values() if self.recipe.share_map else [self.table.index]
        )
        return rng.permutation(np.concatenate([cycle(rows, max(len(rows) // size, 1), size, rng) for rows in groups]))

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        samples = [self._load(row) for row in rows.tolist()]
        return {name: torch.from_numpy(np.stack([sample[name] for sample in samples])) for name in samples[0]}

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        recipe, batch = self.recipe, whole(batch)
        projection, mine = batch["projection"], my_rows(len(batch["images"]))
        maps = self._degraded(as_float(batch["maps"][: 1 if recipe.share_map else None]))
        if recipe.augmentation != "none":
            maps, projection = move_maps(maps, projection, recipe.map_shift)
        maps, images = self._rescaled(maps), self._rescaled(self._degraded(as_float(batch["images"])))
        seeds = torch.randint(2**31, (len(images),))
        positions_m = self._candidates() * batch["map_side_m"][:, None, None]
        repeats = recipe.augmentation == "none" and not recipe.min_size
        levels_of = (
            partial(self._frozen.of, compute=self.frozen_levels) if self._frozen and repeats else self.frozen_levels
        )
        shared_map = self.decode(levels_of(maps), maps.shape[-1], "map") if recipe.share_map else None
        depth = len(self.levels)

        def frame_losses(*frames: Tensor) -> tuple[Tensor]:
            depth_m, rays, projection, at_m, seeds, *levels = frames
            rover = self.decode(levels[:depth], images.shape[-1], "rover")
            graph = build_graph(rover, depth_m, rays, recipe.nodes_per_scale, recipe.node_selection, seeds.tolist())
            pyramid = shared_map or self.decode(levels[depth:], maps.shape[-1], "map")
            return (self._surprise(*agreement(graph, pyramid, projection, at_m)) * graph.present.any(1, keepdim=True),)

        inputs = [tensor[mine] for tensor in (batch["depth_m"], batch["unit_to_ray"], projection, positions_m, seeds)]
        # The frozen backbone stays outside, so that it is never computed twice.
        inputs += levels_of(images[mine]) + ([] if shared_map else levels_of(maps[mine]))
        ((surprise,),) = self.splitter([(frame_losses, inputs)])
        names = ["all_strides", *(f"stride_{stride}" for stride in self.strides)]
        return dict(zip(names, surprise.mean(0), strict=True))

    def _candidates(self) -> Tensor:
        """(T, 3) offsets as shares of the map's side: the truth, then each stride's negatives."""
        if self.recipe.negatives:
            spread = torch.rand(len(self.strides), self.recipe.negatives, 2, device=self.device) * 2 - 1
        else:
            spread = torch.cartesian_prod(*[torch.linspace(-1, 1, 32, device=self.device)] * 2)
        negatives = spread * spread.new_tensor(self.strides)[:, None, None] * self.recipe.negative_reach
        return F.pad(negatives.flatten(0, 1), (0, 1, 1, 0))

    def _surprise(self, together: Tensor, alone: Tensor) -> Tensor:
        """(B, 1 + strides): minus the truth's log-probability, under all strides and under each with its negatives."""
        own = [torch.cat([score[:, :1], score[:, 1:].chunk(len(alone), dim=1)[n]], 1) for n, score in enumerate(alone)]
        return -torch.stack([(self.logit_scale.exp() * score).log_softmax(1)[:, 0] for score in (together, *own)], 1)

    def _degraded(self, images: Tensor) -> Tensor:
        if self.recipe.augmentation in ("full", "written"):
            return degrade(images, as_written=self.recipe.augmentation == "written")
        return relight(images) if self.recipe.augmentation == "light" else images

    def _rescaled(self, images: Tensor) -> Tensor:
        if not self.recipe.min_size:
            return images
        most = images.shape[-1] // self.multiple_px
        least = min(max(self.recipe.min_size // self.multiple_px, 2), most)
        size_px = int(torch.randint(least, most + 1, ())) * self.multiple_px
        return F.interpolate(images, (size_px, size_px), mode="bilinear", antialias=True).clamp(0, 1)
