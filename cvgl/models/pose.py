"""Pose methods: frames and a map become a position and a probability map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor

from cvgl.geometry import Fix, Frame, Map
from cvgl.geometry.fix import radius_holding
from cvgl.inference.embedder import tensors_state
from cvgl.models.base import Method
from cvgl.models.parts.search import Evidence, best_offset
from cvgl.utils.errors import UsageError, not_finite
from cvgl.utils.options import Inference, Options

MAX_GRID = 2048
NO_TERRAIN = "cannot place this frame: no usable terrain overlaps the map"


class PoseRecipe(Options):
    grid_size: Inference[int] = Field(256, ge=8, le=MAX_GRID)  # candidate positions along each side of the search area
    refine: Inference[bool] = False  # below the grid's step


class PoseMethod(Method):
    """Subclasses give `encode_map` and `weigh`."""

    needs = frozenset({"depth", "attitude", "map"})
    recipe: PoseRecipe
    _encoded: tuple[Map, object, Any] | None = None

    def encode_map(self, map: Map) -> Any:
        raise NotImplementedError

    def weigh(self, frame: Frame, map: Map, encoded_map: Any, axis_m: Tensor) -> Evidence | None:
        """Score the grid of offsets `axis_m` x `axis_m`. None if no terrain in view can overlap the map."""
        raise NotImplementedError

    def encoded(self, map: Map) -> Any:
        """The latest map's encoding is kept for as long as the model stays as it is."""
        state = (self.device, self.active_precision, tensors_state(self))
        if self._encoded is None or self._encoded[0] is not map or self._encoded[1] != state:
            self._encoded = map, state, self.encode_map(map)
        return self._encoded[2]

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._encoded = None
        return super().train(mode)

    def localize(self, frame: Frame | Sequence[Frame], map: Map) -> Fix:
        """Place one frame, or the first of several views whose priors share one error."""
        frames = [frame] if isinstance(frame, Frame) else list(frame)
        if not frames:
            raise UsageError("localize needs at least one frame.")
        return self._fix(frames[0], self._weigh_all(frames, map))

    def localize_stop(self, frames: Sequence[Frame], map: Map) -> tuple[list[Fix], Fix]:
        """What `localize` gives for each view alone and for all together, for the work of one of those."""
        evidence = self._weigh_all(frames, map)
        return [self._fix(frame, [own]) for frame, own in zip(frames, evidence, strict=True)], self._fix(
            frames[0], evidence
        )

    def _axis_m(self, frame: Frame) -> Tensor:
        return torch.linspace(-frame.search_radius_m, frame.search_radius_m, self.recipe.grid_size, device=self.device)

    def _weigh_all(self, frames: Sequence[Frame], map: Map) -> list[Evidence | None]:
        with self.evaluating():
            return [self.weigh(frame, map, self.encoded(map), self._axis_m(frames[0])) for frame in frames]

    def _fix(self, frame: Frame, evidence: Sequence[Evidence | None]) -> Fix:
        views, axis_m = list(filter(None, evidence)), self._axis_m(frame)
        if not views:
            return Fix(None, reason=NO_TERRAIN)
        with self.evaluating():
            offset_m, logits = best_offset(views, axis_m, self.recipe.refine)
        if not logits.isfinite().all():
            raise not_finite("a frame")
        sharpness, scale = self.calibration_for(len(views))
        probability = (sharpness * logits.cpu().double()).flatten().softmax(0).view(logits.shape).numpy()
        axis, offset, (x_m, y_m) = axis_m.cpu().double().numpy(), offset_m.cpu().double().numpy(), frame.prior_m[:2]
        fix = Fix(frame.prior_m[:2] + offset, None, probability, x_m + axis, y_m + axis)
        return replace(fix, uncertainty_m=scale * radius_holding(fix, probability))

    def calibration_for(self, views: int) -> Sequence[float]:
        """Factors on the logits and on the radius."""
        calibration = getattr(self, "calibration", None)
        return (1, 1) if calibration is None else calibration[int(views > 1)].tolist()

    def set_calibration(self, factors: Sequence[Sequence[float]] | None) -> None:
        """For one view and for several. None leaves logits and radius as they are."""
        self.register_buffer("calibration", torch.tensor(factors or [[1.0, 1.0]] * 2, device=self.device))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if hasattr(self, "calibration"):
            state.setdefault(f"{prefix}calibration", torch.ones(2, 2))  # files of format 1 have none
        super()._load_from_state_dict(state, prefix, *rest)
