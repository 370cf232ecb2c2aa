paper:
  backbone: eva02_large_patch14_448.mim_in22k_ft_in22k_in1k
  image_size: 448
  augmentation: mfaf
  sampler: places
  batch_size: 8
  optimizer: sgd
  weight_decay: 5e-4
  test_mirror: true
  lr: 0.01
  backbone_lr: 0.003
  epochs: 200
  milestones: [80, 120]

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
  dropout: 0.1
