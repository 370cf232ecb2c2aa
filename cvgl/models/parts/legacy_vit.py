"""The "ViT-S" that timm once had and FSRA used: 768 wide, 8 blocks deep, 48 M parameters."""

from pathlib import Path
from typing import Any

from timm.models import generate_default_cfgs, load_state_dict, register_model
from timm.models.vision_transformer import _create_vision_transformer
from torch import Tensor, nn

NAME = "vit_small_legacy_patch16_224"
WIDTH, HEADS = 768, 8

default_cfgs = generate_default_cfgs(
    {NAME: {"fixed_input_size": True, "first_conv": "patch_embed.proj", "classifier": "head"}}  # ImageNet's statistics
)


class _WholeWidthScale(nn.Module):
    """Its attention divides by the root of the whole width, where today's divides by that of a head's."""

    def forward(self, queries: Tensor) -> Tensor:
        return queries * HEADS**-0.5


@register_model
def vit_small_legacy_patch16_224(pretrained: bool = False, **options: Any) -> Any:
    shape: dict[str, Any] = {
        "patch_size": 16,
        "embed_dim": WIDTH,
        "depth": 8,
        "num_heads": HEADS,
        "mlp_ratio": 3,
        "qkv_bias": False,
    }
    net: Any = _create_vision_transformer(NAME, pretrained=pretrained, **shape | options)
    for block in net.blocks:
        block.attn.q_norm = _WholeWidthScale()
    return net


def holds_its_weights(file: Path) -> bool:
    try:
        state = load_state_dict(str(file))
    except Exception:  # building the backbone reports a bad file
        return False
    return "blocks.8.norm1.weight" not in state and "cls_token" in state and state["cls_token"].shape[-1] == WIDTH
