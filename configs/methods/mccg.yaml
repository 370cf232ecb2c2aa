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
  like: quick-retrieval
  dropout: 0.1
  class_weight: 0.1
