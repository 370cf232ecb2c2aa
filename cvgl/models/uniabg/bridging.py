"""Stage 1's parts: cluster memories, and the discriminator of view-aware adversarial bridging."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DISCRIMINATOR_WIDTHS = (512, 256, 128, 64, 32, 16, 8, 4)
SATELLITE, DRONE, PSEUDO_VIEW = range(3)


def initial_memory(features: Tensor, labels: Tensor) -> Tensor:
    member = labels >= 0
    sums = features.new_zeros(int(labels.max()) + 1, features.shape[1])
    return F.normalize(sums.index_add_(0, labels[member], features[member]))


def updated_memory(memory: Tensor, features: Tensor, labels: Tensor, momentum: float) -> Tensor:
    """As if each sample moved its row in turn: one batched pass for every repeat of a label."""
    features = F.normalize(features.detach())
    repeat = (labels[:, None] == labels).tril(-1).sum(1)
    for turn in range(int(repeat.max()) + 1):
        now = repeat == turn
        moved = F.normalize(momentum * memory[labels[now]] + (1 - momentum) * features[now])
        memory = memory.index_copy(0, labels[now], moved)
    return memory


class Adversary:
    """Tells the three views apart. It has its own optimiser, and is no part of the saved model."""

    def __init__(self, channels: int) -> None:
        self.net = nn.Sequential()
        for inputs, outputs in itertools.pairwise((channels, *DISCRIMINATOR_WIDTHS)):
            self.net.extend([nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()])
        self.net.append(nn.Linear(DISCRIMINATOR_WIDTHS[-1], 3))
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)

    def to(self, device: torch.device) -> None:
        self.net.to(device)
        self.optimizer.load_state_dict(self.optimizer.state_dict())  # which moves its state to the parameters

    def learn(self, views: Tensor) -> float:
        """One step on (3, B, D) features of the satellite, drone and pseudo views."""
        loss = self._loss(views.detach(), [SATELLITE, DRONE, PSEUDO_VIEW])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def confusion(self, views: Tensor) -> Tensor:
        """The backbone's loss: every view should pass for the pseudo view."""
        return self._loss(views, [PSEUDO_VIEW] * 3)

    def _loss(self, views: Tensor, classes: list[int]) -> Tensor:
        targets = torch.tensor(classes, device=views.device).repeat_interleave(views.shape[1])
        return len(views) * F.cross_entropy(self.net(views.flatten(0, 1)), targets)
