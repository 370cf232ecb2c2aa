"""What frozen layers gave for each image, kept in main memory for when it comes again."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from cvgl.utils.memory import free_memory_bytes

MEMORY_SHARE = 0.2  # of what is free at the start


class FrozenOutputs:
    """Images come round in turn, so once it is full, replacing any would gain nothing."""

    def __init__(self) -> None:
        self.kept: dict[bytes, list[Tensor]] = {}
        self.room_bytes = MEMORY_SHARE * free_memory_bytes(torch.device("cpu"))

    def of(self, images: Tensor, compute: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
        """Each image is computed alone, so that what is kept does not depend on its first batch."""
        outputs = []
        for image in images:
            key = hashlib.sha256(image.cpu().contiguous().numpy().data).digest()
            outputs.append(self.kept.get(key) or compute(image[None]))
            if key not in self.kept and self.room_bytes > 0:
                self.kept[key] = [each.cpu() for each in outputs[-1]]
                self.room_bytes -= sum(each.nbytes for each in outputs[-1])
        return [torch.cat([each.to(images.device) for each in level]) for level in zip(*outputs, strict=True)]
