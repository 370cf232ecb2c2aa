paper:
  backbone: vit_small_patch14_dinov2.lvd142m
  image_size: 224

quick:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  image_size: 96
  test_rotations: 4
