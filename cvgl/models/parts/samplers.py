"""One epoch's batches, as (steps, 2, batch) table rows: satellites, then their drone views.

No place appears twice in a batch, where it would serve as its own negative.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence, Set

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
    filler = _Filler(places[drones].tolist(), shown and [shown[row] for row in drones], batch_size)
    batches = filler.fill(MAX_EXCLUSIVE_REFUSALS if shown else MAX_REFUSALS)
    return pairs[:, batches].transpose(1, 0, 2).copy()


def require_places(places: int, batch_size: int) -> None:
    if places < batch_size:
        raise UsageError(
            f"batch_size={batch_size} needs that many training places with both a drone and a satellite image, "
            f"but there are {places}. Lower it with --set batch_size=N."
        )


def hard_batches(
    places: np.ndarray,
    confused: np.ndarray,
    batch_size: int,
    rng: np.random.Generator,
    shown: Sequence[Set[int]] | None = None,
) -> np.ndarray:
    """(steps, batch) pairs, as Sample4Geo groups them. `confused` has each pair's likeliest places, in order.

    A pair is joined by half a batch: half of those its nearest wrong places, the others drawn from the rest.
    """
    filler, nearest = _Filler(places.tolist(), shown, batch_size), max(batch_size // 4, 1)

    def companions(pair: int) -> list[int]:
        wrong = [other for other in dict.fromkeys(confused[pair].tolist()) if other not in filler.shown[pair]]
        return [*wrong[:nearest], *rng.permutation(wrong[nearest:])[:nearest].tolist()]

    return filler.fill(MAX_HARD_REFUSALS, companions)


class _Filler:
    """Pairs in turn into batches. One that clashes with its batch goes to the back."""

    def __init__(self, places: list[int], shown: Sequence[Set[int]] | None, batch_size: int) -> None:
        self.places, self.shown, self.batch_size = places, shown or [{place} for place in places], batch_size
        self.unused: dict[int, dict[int, None]] = defaultdict(dict)  # each place's pairs
        for pair, place in enumerate(places):
            self.unused[place][pair] = None
        self.batch: dict[int, int] = {}  # by place
        self.taken: set[int] = set()

    def fill(self, most_refusals: int, companions: Callable[[int], list[int]] = lambda _: []) -> np.ndarray:
        """`companions` names places, each of which lends a pair to follow the given one."""
        queue, refusals, batches = deque(range(len(self.places))), 0, list[list[int]]()
        while refusals < len(queue) and (refusals < most_refusals or not batches):
            if (pair := queue.popleft()) not in self.unused[self.places[pair]]:
                continue
            if not self._add(pair):
                queue.append(pair)
                refusals += 1
                continue
            refusals = 0
            for place in companions(pair):
                if len(self.batch) < self.batch_size and self.unused[place]:
                    self._add(next(reversed(self.unused[place])))
            if len(self.batch) == self.batch_size:
                batches.append(list(self.batch.values()))
                self.batch, self.taken = {}, set()
        if not batches:
            raise UsageError(f"No {self.batch_size} training pairs are clear of each other. Lower batch_size.")
        return np.array(batches)

    def _add(self, pair: int) -> bool:
        if self.places[pair] in self.taken or not self.batch.keys().isdisjoint(self.shown[pair]):
            return False
        self.batch[self.places[pair]] = pair
        self.taken |= self.shown[pair]
        del self.unused[self.places[pair]][pair]
        return True


def cycle(rows: np.ndarray, steps: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch) rows, reshuffled whenever they run out."""
    passes = -(-steps * batch_size // len(rows))
    order = np.concatenate([rng.permutation(rows) for _ in range(passes)])
    return order[: steps * batch_size].reshape(steps, batch_size)
