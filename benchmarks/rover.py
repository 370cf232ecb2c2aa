"""WARG's search and whole frames, at the paper's size."""

import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from benchmarks import plain
from benchmarks.harness import Timing, measure, row
from cvgl import Frame, Map
from cvgl.datasets.demo.render import camera_rotation
from cvgl.geometry import centred_intrinsics
from cvgl.models import WARG
from cvgl.models.parts.search import best_offset, project
from cvgl.models.warg.alignment import MapField
from cvgl.models.warg.graph import Graph


def scene(size_px: int) -> tuple[Frame, Map]:
    """LuSNAR's cameras over level ground, with random pixels."""
    rng, intrinsics, rotation = (
        np.random.default_rng(0),
        centred_intrinsics(size_px, size_px, 80),
        camera_rotation(30, 20),
    )
    rows = (np.arange(size_px) + 0.5 - size_px / 2) / intrinsics[0, 0]
    depth_m = np.repeat((1.5 / (rotation[2, 1] * rows + rotation[2, 2]))[:, None], size_px, axis=1)
    image, map_image = rng.integers(0, 255, (2, size_px, size_px, 3), np.uint8)
    nadir = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    return Frame(image, depth_m, intrinsics, rotation, (10, -20, -1.5)), Map.perspective(
        map_image, intrinsics, nadir, (0, 0, -100)
    )


@torch.no_grad()
def warg(folder: Path, full: bool) -> None:
    size_px, grid, backbone = (1024, 256, "large") if full else (256, 96, "small")
    model = WARG(backbone=f"vit_{backbone}_patch16_dinov3", pretrained=False, image_size=size_px, grid_size=grid).to(
        plain.DEVICE
    )
    frame, map = scene(size_px)
    axis_m = torch.linspace(-50, 50, grid, device=plain.DEVICE)
    projection, positions_m = (
        axis_m.new_tensor(map.unit_projection(frame.prior_m)),
        F.pad(torch.cartesian_prod(axis_m, axis_m), (0, 1)),
    )
    field = model.encoded(map)  # a traverse pays for this once
    graphs: list[Graph] = []
    build = model.graph
    with patch.object(model, "graph", lambda *arguments: graphs.append(build(*arguments)) or graphs[-1]):
        whole = measure(lambda: model.localize(frame, map))

    search = measure(lambda: best_offset([model.align(graphs[0], field, projection, axis_m)], axis_m, refine=False), 5)
    pyramid = [level.contiguous() for level in field.pyramid]
    plain_search = measure(lambda: plain.score_all_positions(graphs[0], pyramid, projection, positions_m).argmax())
    row(f"WARG's search: 256 nodes, {size_px} px map, {grid} x {grid} positions", search, plain_search)

    def forward(images: torch.Tensor, view: str) -> list[torch.Tensor]:
        with plain.autocast():
            return model.encoders[0](model.backbone.levels(images.contiguous(), model.levels), size_px)

    def plain_frame() -> torch.Tensor:
        return plain.score_all_positions(
            model.graph(frame, map), model.encode(map.image, "map"), projection, positions_m
        ).argmax()

    model.to(memory_format=torch.contiguous_format)
    with patch("cvgl.models.warg.graph.sliding_max", plain.square_max_pool), patch.object(model, "forward", forward):
        row(
            f"WARG's whole frame: DINOv3-{backbone[0].upper()} at {size_px} px",
            whole,
            measure(plain_frame),
            "map already encoded",
        )


def rough_scene(seed: int, size_px: int, relief_m: float) -> tuple[Graph, MapField, Tensor]:
    """LuSNAR's cameras over hills. The map's features are noise; the nodes' are those under them, with more noise."""
    torch.manual_seed(seed)
    pyramid = []
    for stride in (8, 4, 2, 1):
        grain = torch.randn(1, 9, *[size_px // stride // 4] * 2)
        pyramid.append(F.interpolate(grain, (size_px // stride,) * 2, mode="bicubic"))
    truth_m = F.pad(torch.rand(2) * 96 - 48, (0, 1))
    prior_m = F.pad(torch.rand(2) * 60 - 30, (0, 1)) - truth_m
    projection = torch.tensor(scene(size_px)[1].unit_projection(prior_m.numpy())).float()
    range_m, bearing = 2 + 38 * torch.rand(256) ** 2, 6.3 * torch.rand(()) + 1.4 * torch.rand(256)
    xy_m = range_m[:, None] * torch.stack([bearing.cos(), bearing.sin()], 1)
    hills = (xy_m @ torch.randn(2, 3) / 8 + 6.3 * torch.rand(3)).sin().sum(1)
    offsets_m = torch.column_stack([xy_m, relief_m * (hills - hills.mean()) / (hills.max() - hills.min())])
    unit = project(projection, offsets_m + truth_m)[None, None]
    under = sum(F.grid_sample(level, unit, align_corners=False)[0, :-1, 0].T for level in pyramid)
    features = F.normalize(F.normalize(under) + 0.7 * torch.randn(256, 8))
    graph = Graph(features[None], 0.5 * torch.randn(1, 256), offsets_m[None], unit[0])
    return graph, MapField(pyramid), projection


@torch.no_grad()
def rough(folder: Path, full: bool) -> None:
    """Whether the fast search finds the exhaustive one's best under a perspective map, at 4 m of relief."""
    model, axis_m = WARG("quick", pretrained=False), torch.linspace(-50, 50, 256)
    grid_m, frames, agreed, times = torch.cartesian_prod(axis_m, axis_m), 120 if full else 12, 0, []
    for seed in range(frames):
        graph, field, projection = rough_scene(seed, 1024, 4)
        started = time.perf_counter()
        evidence = model.align(graph, field, projection, axis_m)
        found_m, _ = best_offset([evidence], axis_m, refine=False)
        times.append(time.perf_counter() - started)
        agreed += torch.equal(found_m, grid_m[torch.cat([evidence.exact(part) for part in grid_m.split(512)]).argmax()])
    pyramid = [level.contiguous() for level in field.pyramid]
    baseline = measure(lambda: plain.score_all_positions(graph, pyramid, projection, F.pad(grid_m, (0, 1))).argmax())
    note = f"the same best position on {agreed} of {frames} frames"
    row("WARG's search at 4 m of relief", Timing(float(np.mean(times)), 0, None), baseline, note, memory=False)
