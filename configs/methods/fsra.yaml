paper:
  # A substitute: timm no longer has the 8-block, 768-wide "ViT-S" that FSRA used.
  # With backbone_weights=vit_small_p16_224-15ec54c9.pth, that network is built in its place.
  backbone: vit_small_patch16_224.augreg_in21k_ft_in1k
  backbone_args: {drop_path_rate: 0.1}
  image_size: 256
  augmentation: fsra
  sampler: places
  batch_size: 8
  optimizer: sgd
  weight_decay: 5e-4
  test_mirror: true
  lr: 0.01
  backbone_lr: 0.003
  epochs: 120
  milestones: [70, 110]

quick:
  like: quick-retrieval
  backbone: vit_small_patch14_dinov2.lvd142m
  backbone_args: {}
  frozen_groups: 7
  image_size: 84
  backbone_lr: 1e-4
  dropout: 0.1
  class_weight: 0.1
