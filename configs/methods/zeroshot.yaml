paper:
  backbone: vit_small_patch14_dinov2.lvd142m
  image_size: 224

quick:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  image_size: 96
  test_rotations: 4

# What `cvgl locate` retrieves with when it is given no checkpoint.
locate:
  backbone_levels: 12
  image_size: 112

datasets:
  demo-street:
    quick: {view_sizes: {ground: [64, 256]}, test_rotations: 1}
