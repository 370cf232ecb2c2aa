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
  backbone: convnext_tiny.fb_in22k_ft_in1k
  frozen_groups: 3
  image_size: 128
  augmentation: flight
  test_mirror: false
  test_rotations: 4
  batch_size: 16
  max_steps: 220
  optimizer: adamw
  lr: 2e-3
  backbone_lr: 3e-4
  weight_decay: 0.01
  milestones: null
  warmup: 0.1
