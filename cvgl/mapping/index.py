"""A map's tiles as vectors, saved until the map or the model changes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from cvgl.geometry.raster import Raster
from cvgl.geometry.tiling import tile_centres
from cvgl.inference.embedder import Embedder
from cvgl.inference.embedding import embed_images
from cvgl.inference.nearest import Searcher
from cvgl.mapping.candidates import Area
from cvgl.mapping.photo import Photo
from cvgl.utils.cache import index_dir
from cvgl.utils.console import progress, say
from cvgl.utils.errors import UsageError
from cvgl.utils.files import atomic, write_text
from cvgl.utils.hashes import digest, file_digests
from cvgl.utils.parallel import chunks, prefetched

FORMAT_VERSION = 2
DEFAULT_SIDES_M = (64, 128, 256, 512)
LEAST_TILE_PX = 96
LEAST_COVERAGE = 0.2
LONGLIST = 48


def default_sides_m(raster: Raster) -> list[float]:
    """Drone footprints that the map resolves and can hold; failing that, three sizes from its finest."""
    finest_m, extent_m = LEAST_TILE_PX * raster.m_per_px, np.ptp(raster.corners_m, axis=0).max()
    usual = [side_m for side_m in DEFAULT_SIDES_M if 0.75 * finest_m <= side_m <= extent_m]
    if usual:
        return [float(side_m) for side_m in usual]
    first_m = min(max(finest_m, DEFAULT_SIDES_M[0]), extent_m / 2)
    return [float(first_m * factor) for factor in (1, 2, 4) if first_m * factor <= extent_m]


class MapIndex:
    """`tiles` has a row (x_m, y_m, side_m) for each vector. Tiles overlap by half; empty ones are left out."""

    def __init__(self, raster: Raster, model: Embedder, sides_m: Sequence[float] | None = None) -> None:
        self.model = model
        sides_m = sorted(map(float, sides_m or default_sides_m(raster)))
        if not all(8 * raster.m_per_px <= side_m < np.inf for side_m in sides_m):
            raise UsageError(f"Tiles must be at least 8 map pixels ({8 * raster.m_per_px:.2g} m) on a side.")
        key = digest(FORMAT_VERSION, raster.identity(), model.identity(), sides_m)[:24]
        tiles_file, vectors_file = (index_dir() / f"{key}-{name}.npy" for name in ("tiles", "vectors"))
        faiss_file, checksums = index_dir() / f"{key}.faiss", index_dir() / f"{key}.sha256"

        def contents() -> str:
            return digest(file_digests(str(file) for file in (tiles_file, vectors_file, faiss_file) if file.exists()))

        with FileLock(index_dir() / f"{key}.lock"):
            if not checksums.exists() or checksums.read_bytes() != contents().encode():
                say(f"Indexing {raster.name} in tiles of {', '.join(f'{side_m:.0f}' for side_m in sides_m)} m")
                faiss_file.unlink(missing_ok=True)
                with atomic(tiles_file) as tiles_partial, atomic(vectors_file) as vectors_partial:
                    np.save(tiles_partial, _embed_tiles(raster, model, sides_m, vectors_partial))
            self.tiles = np.load(tiles_file)
            self.searcher = Searcher(np.load(vectors_file, mmap_mode="r")[: len(self.tiles)], faiss_file)
            write_text(checksums, contents())

    def likely_tiles(self, photo: Photo, count: int, area: Area | None = None) -> np.ndarray:
        """The best rows of `tiles` for a photo, best first."""
        rows = np.flatnonzero(area.reaches(self.tiles[:, :2], self.tiles[:, 2:] / 2)) if area else None
        if rows is not None and not len(rows):
            return self.tiles[:0]
        height, width = photo.rgb.shape[:2]
        side = min(height, width)
        square = photo.rgb[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        # Averaged over turns, the query is near its tile whatever the heading.
        query = embed_images(self.model, [np.rot90(square, k) for k in range(4)], "drone").mean(0, keepdims=True)
        tiles = self.tiles[self.searcher.top_k(query, LONGLIST, rows)[0]]
        if photo.m_per_px:  # tiles far from the footprint's size go last
            tiles = tiles[np.argsort(abs(np.log2(tiles[:, 2] / (side * photo.m_per_px))) > 1.5, kind="stable")]
        return tiles[:count]


def _embed_tiles(raster: Raster, model: Embedder, sides_m: Sequence[float], path: Path) -> np.ndarray:
    """Write the vectors to `path` as they come, and return the tiles that they belong to."""
    low_m, high_m = raster.corners_m.min(0), raster.corners_m.max(0)
    grids = [
        tile_centres(low_m + side_m / 4, np.maximum(high_m - side_m / 4, low_m + side_m / 4), side_m / 2)
        for side_m in sides_m
    ]
    tiles = [(*centre_m, side_m) for grid, side_m in zip(grids, sides_m, strict=True) for centre_m in grid.tolist()]

    def read(some: Sequence[tuple[float, ...]]) -> dict[tuple[float, ...], np.ndarray]:
        views = {tile: raster.view(tile[:2], tile[2], model.input_size("satellite")[0]) for tile in some}
        return {tile: view for tile, view in views.items() if view[..., 3].mean() >= 255 * LEAST_COVERAGE}

    shape = (len(tiles), embed_images(model, [], "satellite").shape[1])
    kept: list[tuple[float, ...]] = []
    batches = chunks(tiles, 64)
    with path.open("wb") as file, progress("Indexing the map", len(tiles)) as advance:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        start = file.tell()
        for batch, views in zip(batches, prefetched(read, batches), strict=True):
            file.write(embed_images(model, list(views.values()), "satellite").astype("<f4").tobytes())
            kept += views
            advance(len(batch))
        file.truncate(start + 4 * shape[0] * shape[1])
    if not kept:
        raise UsageError(f"{raster.name} holds no data: every tile is masked or no-data.")
    return np.array(kept)
