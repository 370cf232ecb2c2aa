"""UniABG: learns from unlabelled drone and satellite images, by view bridging and graph-filtered pairs."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from cvgl.inference.batches import as_float
from cvgl.inference.embedder import tensors_digest
from cvgl.models.dac import DAC, DACRecipe
from cvgl.models.parts.augment import PER_VIEW
from cvgl.models.parts.losses import symmetric_info_nce
from cvgl.models.parts.samplers import cycle
from cvgl.models.presets import shipped_presets
from cvgl.models.uniabg.bridging import Adversary, initial_memory, updated_memory
from cvgl.models.uniabg.clustering import cluster
from cvgl.models.uniabg.colour import colour_statistics, pseudo_view
from cvgl.models.uniabg.pairing import filtered_pairs, top_tiles
from cvgl.utils.console import say
from cvgl.utils.distributed import from_first, whole
from cvgl.utils.errors import UsageError
from cvgl.utils.hashes import file_digests
from cvgl.utils.options import Several


class UniABGRecipe(DACRecipe):
    """`epochs`, `lr` and the loss weights are stage 2's, for each round. `max_steps` also caps the rest."""

    keep_best: Literal[False] = False  # choosing an epoch would take labels
    vaab: bool = True
    hgfc: bool = True
    stage1_lr: Several[NonNegativeFloat] = []  # noqa: RUF012  (one rate per epoch)
    stage1_steps: PositiveInt = 600  # per epoch
    temperature: PositiveFloat = 0.05
    memory_momentum: float = Field(0.2, ge=0, lt=1)
    adversarial_weight: NonNegativeFloat = 0.1  # the paper's lambda
    adversarial_from: NonNegativeInt = 2  # the epoch, counted from 0
    k1: int = Field(30, ge=2, le=200)
    k2: int = Field(6, ge=1, le=200)
    eps: float = Field(0.77, gt=0, lt=1)
    min_samples: PositiveInt = 5
    k: PositiveInt = 2
    voting: Literal["code", "paper"] = "code"
    tau: float = Field(0, ge=0, lt=1)  # for voting=paper
    min_confidence: float = 0.3
    confidence_step: NonNegativeFloat = 0.05  # by which it falls each round
    rounds: PositiveInt = 6
    restart: bool = True  # each round trains the initial weights afresh
    center_views: bool = False  # remove each view's mean feature before clustering and pairing
    tile_steps: NonNegativeInt = 0  # before stage 1, learn to match each tile with a distorted copy of itself


class UniABG(DAC):
    revision = 1
    supervision = "unsupervised"
    resamplings = 2  # features are extracted by area
    presets = shipped_presets("uniabg")
    not_copied = (*DAC.not_copied, "initial_state", "adversary", "_extracted")
    recipe: UniABGRecipe

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        # Neither a name nor a place can leak, since rows are then ordered by content alone.
        samples = table[["path", "view"]].assign(content=file_digests(table.path))
        super().attach(samples.drop_duplicates(["view", "content"]), seed)
        self.tile_rows, self.drone_rows = np.flatnonzero(~self.is_drone), np.flatnonzero(self.is_drone)
        self.initial_state = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        self.adversary = Adversary(self.backbone.pooled_channels)
        self._extracted = "", torch.empty(0), torch.empty(0)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.adversary.to(self.device)

    def label_places(self) -> np.ndarray:
        """Every tile is its own class. Drone views get theirs stage by stage."""
        if self.is_drone.all() or not self.is_drone.any():
            raise UsageError("UniABG needs both drone and satellite images in the training split.")
        return np.where(self.is_drone, -1, np.cumsum(~self.is_drone) - 1)

    @property
    def n_stages(self) -> int:
        return bool(self.recipe.tile_steps) + len(self.recipe.stage1_lr) + self.recipe.rounds

    @property
    def stage1_epoch(self) -> int:
        """Negative while training on tiles alone."""
        return self.progress.stage - bool(self.recipe.tile_steps)

    @property
    def round(self) -> int:
        """Negative until stage 2."""
        return self.stage1_epoch - len(self.recipe.stage1_lr)

    def lr_factor(self, step: int, steps: int) -> float:
        recipe = self.recipe
        if self.stage1_epoch < 0:
            return super().lr_factor(step, steps)
        if self.round < 0:
            return recipe.stage1_lr[self.stage1_epoch] / recipe.lr
        # A round whose model is thrown away runs only the start of a schedule as long as all rounds.
        throwaway = recipe.restart and self.round < recipe.rounds - 1
        return super().lr_factor(step, steps * recipe.rounds if throwaway else steps)

    def plan_stage(self, rng: np.random.Generator) -> np.ndarray:
        if self.stage1_epoch < 0:
            rows = cycle(self.tile_rows, self._capped(self.recipe.tile_steps), self.recipe.batch_size, rng)
            return np.stack([rows, rows], axis=1)
        if "colours" not in self.progress.extra:
            self.progress.extra["colours"] = self.compute_rows(self.tile_rows, colour_statistics, None, "area").mean(0)
        # An epoch at a rate of zero, as the paper's first is, may leave the network as it was.
        if (weights := tensors_digest(self.backbone.state_dict())) != self._extracted[0]:
            self._extracted = weights, self._features(self.tile_rows), self._features(self.drone_rows)
        _, tiles, drones = self._extracted
        return self._plan_bridging(tiles, drones, rng) if self.round < 0 else self._plan_round(tiles, drones, rng)

    def _plan_bridging(self, tiles: Tensor, drones: Tensor, rng: np.random.Generator) -> np.ndarray:
        recipe, clusters = self.recipe, self._cluster(self._centred(drones))
        self._relabel(clusters, **_cluster_counts(clusters))
        self.progress.extra |= {
            "tile_memory": F.normalize(tiles),
            "drone_memory": initial_memory(drones, clusters),
        }
        steps = self._capped(recipe.stage1_steps)
        rows = (self.tile_rows, self.drone_rows[clusters.cpu().numpy() >= 0])
        return np.stack([cycle(view, steps, recipe.batch_size, rng) for view in rows], axis=1)

    def _plan_round(self, tiles: Tensor, drones: Tensor, rng: np.random.Generator) -> np.ndarray:
        recipe, counts = self.recipe, {}
        tiles, drones = self._centred(tiles), self._centred(drones)
        if recipe.hgfc:
            clusters = self._cluster(drones)
            # Noise has no vote, so its pseudo views count only towards a mean.
            voting = torch.ones_like(clusters, dtype=torch.bool) if recipe.center_views else clusters >= 0
            pseudo_views = torch.zeros_like(drones)
            pseudo_views[voting] = self._centred(self._features(self.drone_rows[voting.cpu().numpy()], pseudo=True))
            tau = recipe.tau if recipe.voting == "paper" else None
            chosen, confidence = filtered_pairs(drones, pseudo_views, tiles, clusters, recipe.k, tau)
            chosen[confidence < recipe.min_confidence - recipe.confidence_step * self.round] = -1
            counts = _cluster_counts(clusters)
        else:
            chosen = top_tiles(F.normalize(drones), F.normalize(tiles), 1)[1][:, 0]
        kept = chosen[chosen >= 0]
        self._relabel(chosen, **counts, pairs=len(kept))
        if (places := len(kept.unique())) < recipe.batch_size:
            raise UsageError(
                f"Round {self.round + 1} kept {len(kept):,} pairs on {places} satellite images, too few for "
                f"batch_size={recipe.batch_size}. Lower batch_size or min_confidence (now {recipe.min_confidence:g}), "
                f"raise k (now {recipe.k}), or set center_views=true."
            )
        if recipe.restart:
            self.load_state_dict(self.initial_state)
        self.trainer.optimizers[0].state.clear()
        return super().plan_stage(rng)

    def _capped(self, steps: int) -> int:
        return min(steps, self.recipe.max_steps or steps)

    def _cluster(self, drones: Tensor) -> Tensor:
        recipe = self.recipe
        labels = from_first(cluster(drones, recipe.k1, recipe.k2, recipe.eps, recipe.min_samples))
        if labels.max() < 1:
            noise = labels.max() < 0
            remedy = f"Lower min_samples (now {recipe.min_samples}) or raise" if noise else "Lower"
            raise UsageError(
                f"{self._stage_name()} found {'no clusters' if noise else 'only one cluster'} among {len(labels):,} "
                f"drone views. {remedy} eps (now {recipe.eps:g}), and keep k2 (now {recipe.k2}) at or below the "
                "number of views per place."
            )
        return torch.from_numpy(labels).to(self.device)

    def _centred(self, features: Tensor) -> Tensor:
        return features - features.mean(0) if self.recipe.center_views else features

    def _relabel(self, drone_labels: Tensor, **counts: int) -> None:
        self.places[self.drone_rows] = from_first(drone_labels.cpu().numpy())
        say(f"{self._stage_name()}: " + ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items()))
        self.record(**counts)

    def _stage_name(self) -> str:
        return f"Stage 1, epoch {self.stage1_epoch + 1}" if self.round < 0 else f"Round {self.round + 1}"

    def _features(self, rows: np.ndarray, pseudo: bool = False) -> Tensor:
        def pooled(images: Tensor) -> Tensor:
            shown = pseudo_view(images, self.progress.extra["colours"]) if pseudo else images
            return self.features(shown, self.views[rows[0]]).pooled

        return self.compute_rows(rows, pooled, "Extracting features", "area")

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.round >= 0:
            return super().losses(batch)
        if self.stage1_epoch >= 0:
            return self._bridging_losses(whole(batch))
        tiles = as_float(whole(batch)["satellite"])
        copies = [PER_VIEW[self.recipe.augmentation](tiles, True) for _ in range(2)]
        first, second = self.extract_views(copies, ["satellite"] * 2)
        return {"tile_copies": symmetric_info_nce(first.pooled, second.pooled, self.logit_scale)}

    def _bridging_losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        recipe, extra = self.recipe, self.progress.extra
        images = [as_float(batch["satellite"]), as_float(batch["drone"])]
        if recipe.vaab:
            images.append(pseudo_view(images[1], extra["colours"]))
        augmented = [PER_VIEW[recipe.augmentation](view, n == 0) for n, view in enumerate(images)]
        names = ["satellite"] + [self.query_view] * (len(images) - 1)
        views = torch.stack([features.pooled for features in self.extract_views(augmented, names)])
        tile_labels, drone_labels = batch["places"].T

        losses = {}
        for name, features, labels in (
            ("tile_memory", views[0], tile_labels),
            ("drone_memory", views[1:].flatten(0, 1), drone_labels.repeat(len(views) - 1)),
        ):
            memory = extra[name].to(self.device)
            losses[name] = F.cross_entropy(F.normalize(features) @ memory.T / recipe.temperature, labels)
            extra[name] = updated_memory(memory, features, labels, recipe.memory_momentum)
        if recipe.vaab:
            self.step_values["discriminator"] = self.adversary.learn(views)
            if self.stage1_epoch >= recipe.adversarial_from:
                losses["adversarial"] = recipe.adversarial_weight * self.adversary.confusion(views)
        return losses

    def training_state(self) -> dict[str, Any]:
        state = super().training_state() | {"places": torch.from_numpy(self.places)}
        if self.round < 0:
            state["adversary"] = [self.adversary.net.state_dict(), self.adversary.optimizer.state_dict()]
        return state

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.places = state["places"].numpy()
        if "adversary" in state:
            self.adversary.net.load_state_dict(state["adversary"][0])
            self.adversary.optimizer.load_state_dict(state["adversary"][1])


def _cluster_counts(clusters: Tensor) -> dict[str, int]:
    return {"clusters": int(clusters.max()) + 1, "noise_points": int((clusters < 0).sum())}
