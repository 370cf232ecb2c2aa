paper:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  image_size: 256
  augmentation: mccg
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
  dropout: 0.1
  class_weight: 0.1
