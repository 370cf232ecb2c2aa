"""Retrieval methods that train on pairs of a satellite tile and another view of its place."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt, field_validator
from torch import Tensor

from cvgl.inference.batches import as_float, run_batches
from cvgl.inference.decoded import DecodedImages
from cvgl.inference.weather import STEPS, in_weather
from cvgl.metrics.relevance import SEMI_POSITIVE
from cvgl.models.parts.augment import Augmentation, augment_ground_pair, augment_pair
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import ClassHead
from cvgl.models.parts.mining import nearest_by_position, nearest_by_similarity
from cvgl.models.parts.samplers import hard_batches, require_places, sample_pairs
from cvgl.models.retrieval import RetrievalMethod, RetrievalRecipe
from cvgl.models.schedule import TrainingRecipe
from cvgl.models.trainable import Trainable
from cvgl.utils.console import warn
from cvgl.utils.distributed import from_all, from_first, gathered, my_rows, my_share, whole
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.images import Resampling, read_rgb, resize

LEAST_BATCH, GENTLE_LR = 8, 3e-4  # above that rate, twice as many pairs are needed
TRIAL_STEPS = 10  # a run this short only tries things out


class PairedRecipe(TrainingRecipe, RetrievalRecipe):
    sampler: Literal["pairs", "places"] = "pairs"  # an epoch visits every drone view, or every place
    augmentation: Augmentation = "flight"
    hard_negatives: bool = False  # batch together places that are near, and later those that the model confuses
    mine_every: PositiveInt = 1  # epochs
    semi_positives: bool = False  # also train on tiles that overlap a view too little to be right answers
    weather: bool = False  # draw one of the ten conditions on each view that is not the satellite's

    @field_validator("batch_size")
    @classmethod
    def _has_negatives(cls, batch_size: int) -> int:
        if batch_size < 2:
            raise ValueError("a batch needs at least 2 pairs, since the other pairs are each one's negatives")
        return batch_size


class PairedMethod(Trainable, RetrievalMethod):
    """Subclasses give `pair_losses`. `drone` stands for whichever view is not the satellite's."""

    views_apart: ClassVar[bool] = False  # in training, so that BatchNorm never sees them mixed
    contrastive: ClassVar[bool] = False  # it learns mainly from the negatives in its batch
    resamplings: ClassVar[int] = 1  # in which its training reads each image
    recipe: PairedRecipe
    shown: list[set[int]] | None = None  # all the places in each training row's image, where tiles overlap

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        """Losses on the whole batch, gathered from all devices. Row i of each argument is one place."""
        raise NotImplementedError

    @classmethod
    def check_recipe(cls, recipe: Any, devices: int) -> None:
        super().check_recipe(recipe, devices)
        can_spoil = recipe.pretrained and (recipe.max_steps is None or recipe.max_steps > TRIAL_STEPS)
        backbone_lr = recipe.lr if recipe.backbone_lr is None else recipe.backbone_lr
        least = LEAST_BATCH if backbone_lr <= GENTLE_LR else 2 * LEAST_BATCH
        if cls.contrastive and can_spoil and recipe.batch_size < least:
            raise UsageError(
                f"batch_size={recipe.batch_size} gives a contrastive loss too few negatives at this learning rate, "
                f"and would leave the backbone worse than it began. Use at least {least}. To save memory, leave "
                "batch_size alone: micro_batch fits the device by itself, or --set micro_batch=N, for the same step."
            )

    @classmethod
    def check_samples(cls, recipe: Any, table: pd.DataFrame) -> None:
        tiles = table[table.view == "satellite"]
        if {"drone", "ground"} <= set(table.view.unique()):
            raise UsageError("The training split has both drone and ground views. Train on one: keep only its rows.")
        if cls.supervision == "unsupervised":
            require_places(len(tiles), recipe.batch_size)
            return
        if blank := int((table.place == "").sum()):
            raise UsageError(
                f"{blank:,} training rows have no place, which a supervised method needs. "
                "Fill them in, or use an unsupervised method such as uniabg."
            )
        require_places(len(set(tiles.place) & set(table.place[table.view != "satellite"])), recipe.batch_size)

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        self.check_samples(self.recipe, table)
        super().attach(table, seed)
        self.paths, self.views = self.table.path.tolist(), self.table.view.tolist()
        self.is_drone = (self.table.view != "satellite").to_numpy()
        self.query_view: str = self.table.view[self.is_drone].mode().get(0, "drone")
        self.places = self.label_places()
        for head in self.modules():
            if isinstance(head, ClassHead):
                head.set_classes(int(self.places.max()) + 1)
        self._load = cache(self._decoded)

    def _decoded(self, view: str, resampling: Resampling) -> DecodedImages:
        rows, size_px = self.table[self.table.view == view], self.recipe.training_size(view)
        share = len(rows) / len(self.table) / self.resamplings
        return DecodedImages(rows.path.tolist(), rows.content.tolist(), size_px, resampling, share)

    def label_places(self) -> np.ndarray:
        """The class of every training row."""
        if lonely := set(self.table.place[self.is_drone]) - set(self.table.place[~self.is_drone]):
            warn(f"These training places have no satellite image, so their views go unused: {listing(sorted(lonely))}")
        places = pd.factorize(self.table.place, sort=True)[0]
        if "grade" not in self.table:
            return places
        views = pd.Series(places).groupby(self.table.content).agg(set)
        self.shown = views[self.table.content].tolist()
        return places if self.recipe.semi_positives else np.where(self.table.grade == SEMI_POSITIVE, -1, places)

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        recipe = self.recipe
        rows = sample_pairs(self.places, self.is_drone, recipe.batch_size, rng, recipe.sampler == "places", self.shown)
        return self.hardened(rows, rng) if recipe.hard_negatives else rows

    def hardened(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An epoch's pairs, regrouped so that each meets the wrong tiles that it is likeliest to be taken for."""
        at, size, pairs = self.progress, self.recipe.batch_size, rows.transpose(1, 0, 2).reshape(2, -1)
        views, tiles = np.flatnonzero(self.is_drone), np.flatnonzero(~self.is_drone)
        if at.epoch % self.recipe.mine_every == 0:
            count = min(size + 1, len(tiles))  # one of them is the right one
            nearest: np.ndarray | None
            if at.epoch:
                nearest = from_first(nearest_by_similarity(self.embed_rows(views), self.embed_rows(tiles), count))
            else:
                nearest = nearest_by_position(self.table.iloc[views], self.table.iloc[tiles], count)
            at.confused = None if nearest is None else torch.from_numpy(self.places[tiles][nearest]).int()
        if at.confused is None:
            return rows
        confused = at.confused.numpy()[np.searchsorted(views, pairs[1])]
        shown = self.shown and [self.shown[row] for row in pairs[1]]
        return pairs[:, hard_batches(self.places[pairs[1]], confused, size, rng, shown)].transpose(1, 0, 2)

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        return {
            "satellite": self.load_images(rows[0].tolist(), "satellite"),
            "drone": self.load_images(rows[1].tolist(), self.views[rows[1, 0]]),
            "places": torch.from_numpy(self.places[rows.numpy()].T),
        }

    def load_images(self, rows: Sequence[int], view: str) -> Tensor:
        size_px = self.recipe.training_size(view)
        if self.recipe.weather and view != "satellite":
            return torch.from_numpy(np.stack([resize(self._in_weather(row), size_px, self.resampling) for row in rows]))
        return torch.from_numpy(np.stack([self._load(view, self.resampling)(self.paths[row]) for row in rows]))

    def _in_weather(self, row: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, self.progress.stage, self.progress.epoch, row])
        return in_weather(read_rgb(self.paths[row]), str(rng.choice(list(STEPS))), rng)

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        batch = whole(batch)
        satellite, drone = self.pair_features(batch)
        return self.pair_losses(satellite, drone, batch["places"][:, 0])

    def pair_features(self, batch: dict[str, Tensor]) -> list[Features]:
        """Of a whole batch's tiles and of their views, augmented."""
        augment = augment_ground_pair if self.query_view == "ground" else augment_pair
        images = augment(self.recipe.augmentation, as_float(batch["satellite"]), as_float(batch["drone"]))
        return self.extract_views(images, ["satellite", self.query_view])

    def extract_views(self, images: Sequence[Tensor], views: Sequence[str]) -> list[Features]:
        """The features of a whole batch in each view. Devices share the work, and do it in parts if they must."""

        def tensors(view: str, some: Tensor) -> tuple[Tensor, ...]:
            features = self.features(some, view)
            return features.map, features.pooled

        shared = type(self).extract is RetrievalMethod.extract and len(set(map(self.backbone_for, views))) == 1
        alike = shared and len({each.shape for each in images}) == 1
        if alike and not self.views_apart:  # one pass is faster than several small ones
            together = torch.cat(list(images))
            (outputs,) = self.splitter([(partial(tensors, views[0]), [together[my_rows(len(together))]])])
            per_view = zip(*(gathered(tensor).chunk(len(views)) for tensor in outputs), strict=True)
            return [Features(map, pooled, view) for (map, pooled), view in zip(per_view, views, strict=True)]
        passes = [
            (partial(tensors, view), [each[my_rows(len(each))]]) for each, view in zip(images, views, strict=True)
        ]
        return [
            Features(gathered(map), gathered(pooled), view)
            for (map, pooled), view in zip(self.splitter(passes), views, strict=True)
        ]

    def embed_rows(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        """The current model's unit vectors of some training rows of one view, as for mining hard negatives."""
        view = self.views[rows[0]]
        return self.compute_rows(rows, partial(self.embed_batch, view=view), "Embedding", self.resampling)

    def compute_rows(
        self,
        rows: Sequence[int] | np.ndarray,
        compute: Callable[[Tensor], Tensor],
        label: str | None,
        resampling: Resampling,
    ) -> Tensor:
        """`compute` of those rows' images, in evaluation mode. Devices share the work, and all get the result."""
        load, paths = self._load(self.views[rows[0]], resampling), my_share([self.paths[row] for row in rows])
        with self.evaluating():
            mine = list(run_batches(compute, paths, load, load.size_px, self.device, label))
        values = np.concatenate([batch for batches in from_all(mine) for batch in batches])
        return torch.from_numpy(values).to(self.device)
