"""The auxiliary pseudo view: a drone image with the satellites' colour statistics, in Reinhard's space."""

import torch
from torch import Tensor

EPSILON = 1e-7
RGB_TO_LMS = torch.tensor([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
LMS_TO_RGB = torch.tensor([[4.4679, -3.5873, 0.1193], [-1.2186, 2.3809, -0.1624], [0.0497, -0.2439, 1.2045]])
LOG_LMS_TO_LAB = torch.nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, 1, -2], [1, -1, 0]]))  # orthonormal


def _to_lab(images: Tensor) -> Tensor:
    """(B, 3, H, W) in [0, 1] to (B, 3, pixels)."""
    lms = 255 * RGB_TO_LMS.to(images) @ images.flatten(2)
    return LOG_LMS_TO_LAB.to(images) @ lms.clamp_min(EPSILON).log10()


def colour_statistics(images: Tensor) -> Tensor:
    """(B, 2, 3): each image's deviation and mean."""
    return torch.stack(torch.std_mean(_to_lab(images), dim=2, correction=0), dim=1)


def pseudo_view(images: Tensor, target_statistics: Tensor) -> Tensor:
    lab = _to_lab(images)
    std, mean = torch.std_mean(lab, dim=2, correction=0, keepdim=True)
    target_std, target_mean = target_statistics.to(images)[..., None]
    log_lms = LOG_LMS_TO_LAB.to(images).T @ ((lab - mean) / (std + EPSILON) * target_std + target_mean)
    rgb = LMS_TO_RGB.to(images) @ 10 ** log_lms.clamp_max(6)
    return (rgb.clamp(0, 255).floor() / 255).unflatten(2, images.shape[2:])
