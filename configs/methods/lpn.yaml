paper:
  backbone: resnet50.tv_in1k
  image_size: 256
  augmentation: lpn
  sampler: places
  batch_size: 8
  optimizer: sgd
  weight_decay: 5e-4
  test_mirror: true
  lr: 1e-3
  backbone_lr: 1e-4
  epochs: 120
  milestones: [80]
  dropout: 0.75
  class_weight: 4  # summed over the rings
  triplet_weight: 0

quick:
  like: quick-retrieval
  dropout: 0.1
  backbone_levels: 3
  rings: 2

datasets:
  university1652:
    paper: {extra_views: [street, google]}
