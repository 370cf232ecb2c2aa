paper:
  backbone: convnext_base.fb_in22k_ft_in1k_384
  augmentation: sample4geo
  batch_size: 128
  image_size: 384
  resampling: bilinear
  epochs: 1
  lr: 1e-3
  warmup: 0.1
  clip_value: 100

quick:
  backbone: vit_small_patch14_dinov2.lvd142m
  backbone_levels: 12
  frozen_groups: 7
  image_size: 84
  augmentation: flight
  test_mirror: false
  test_rotations: 4
  batch_size: 16
  max_steps: 300
  optimizer: adamw
  lr: 2e-3
  backbone_lr: 1e-4
  weight_decay: 0.01
  milestones: null
  warmup: 0.1
