"""One epoch's batches, as (steps, 2, batch) table rows: satellites, then their drone views.

No place appears twice in a batch, where it would serve as its own negative.
"""

from collections import defaultdict, deque
from collections.abc import Sequence, Set

import numpy as np

from cvgl.utils.errors import UsageError

MAX_REFUSALS, MAX_HARD_REFUSALS, MAX_EXCLUSIVE_REFUSALS = 512, 1024, 16_384  # in a row, as the authors have them


def sample_pairs(
    places: np.ndarray,
    is_drone: np.ndarray,
    batch_size: int,
    rng: np.random.Generator,
    once_per_place: bool,
    shown: Sequence[Set[int]] | None = None,
) -> np.ndarray:
    """Pair every drone view, or one of each place, with a random tile of its place. Place -1 sits out.

    Where tiles overlap, `shown` has all the places in each row's view, and no other pair in its batch is of those.
    """
    tiles = np.flatnonzero(~is_drone & (places >= 0))
    tiles = tiles[np.argsort(places[tiles], kind="stable")]
    drones = rng.permutation(np.flatnonzero(is_drone & np.isin(places, places[tiles])))
    _, first_of_place = np.unique(places[drones], return_index=True)
    require_places(len(first_of_place), batch_size)
    if once_per_place:
        drones = drones[rng.permutation(first_of_place)]
    start, stop = (np.searchsorted(places[tiles], places[drones], side) for side in ("left", "right"))
    pairs = np.stack([tiles[rng.integers(start, stop)], drones])
    own = places[drones].tolist()
    if shown is None:
        batches = _fill_batches(own, [{place} for place in own], batch_size, MAX_REFUSALS)
    else:
        batches = _fill_batches(own, [shown[row] for row in drones], batch_size, MAX_EXCLUSIVE_REFUSALS)
    return pairs[:, batches].transpose(1, 0, 2).copy()


def require_places(places: int, batch_size: int) -> None:
    if places < batch_size:
        raise UsageError(
            f"batch_size={batch_size} needs that many training places with both a drone and a satellite image, "
            f"but there are {places}. Lower it with --set batch_size=N."
        )


def _fill_batches(places: list[int], shown: Sequence[Set[int]], batch_size: int, most_refusals: int) -> np.ndarray:
    queue, refusals, taken = deque(range(len(places))), 0, set[int]()
    batches: list[list[int]] = []
    batch: dict[int, int] = {}
    while refusals < len(queue) and (refusals < most_refusals or not batches):
        pair = queue.popleft()
        if places[pair] in taken or not batch.keys().isdisjoint(shown[pair]):
            queue.append(pair)
            refusals += 1
            continue
        batch[places[pair]], refusals = pair, 0
        taken |= shown[pair]
        if len(batch) == batch_size:
            batches.append(list(batch.values()))
            batch, taken = {}, set()
    if not batches:
        raise UsageError(f"No {batch_size} training pairs are clear of each other. Lower it with --set batch_size=N.")
    return np.array(batches)


def hard_batches(places: np.ndarray, confused: np.ndarray, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch) pairs, as Sample4Geo groups them. `confused` has each pair's likeliest places, in order.

    A pair is joined by half a batch: half of those its nearest wrong places, the others drawn from the rest.
    """
    unused: dict[int, dict[int, None]] = defaultdict(dict)
    for pair, place in enumerate(places.tolist()):
        unused[place][pair] = None
    queue, refusals, nearest = deque(range(len(places))), 0, max(batch_size // 4, 1)
    batches: list[list[int]] = []
    batch: dict[int, int] = {}
    while queue and (refusals < MAX_HARD_REFUSALS or not batches):
        pair = queue.popleft()
        place = int(places[pair])
        if pair not in unused[place]:
            continue
        if place in batch:
            queue.append(pair)
            refusals += 1
            continue
        del unused[place][pair]
        batch[place], refusals = pair, 0
        wrong = [other for other in dict.fromkeys(confused[pair].tolist()) if other != place]
        for other in [*wrong[:nearest], *rng.permutation(wrong[nearest:])[:nearest].tolist()]:
            if len(batch) < batch_size and other not in batch and unused[other]:
                batch[other] = unused[other].popitem()[0]
        if len(batch) == batch_size:
            batches.append(list(batch.values()))
            batch = {}
    return np.array(batches)


def cycle(rows: np.ndarray, steps: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch) rows, reshuffled whenever they run out."""
    passes = -(-steps * batch_size // len(rows))
    order = np.concatenate([rng.permutation(rows) for _ in range(passes)])
    return order[: steps * batch_size].reshape(steps, batch_size)
