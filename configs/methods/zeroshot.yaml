paper:
  backbone: vit_small_patch14_dinov2.lvd142m
  image_size: 224

quick:
  backbone_levels: 12
  image_size: 84
  test_rotations: 4
