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
  like: quick-retrieval
  max_steps: 200
  dropout: 0.1
  class_weight: 0.1

datasets:
  demo-town:
    quick: {max_steps: 60}
