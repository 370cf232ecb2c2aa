# Blocks that presets start from, with `like: NAME`.

quick-retrieval:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  frozen_groups: 3
  image_size: 96
  augmentation: flight
  test_mirror: false
  test_rotations: 4
  batch_size: 16
  max_steps: 100
  optimizer: adamw
  lr: 2e-3
  backbone_lr: 3e-4
  weight_decay: 0.01
  milestones: null
  warmup: 0.1
