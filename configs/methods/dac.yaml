paper:
  backbone: convnext_base.fb_in22k_ft_in1k
  augmentation: dac
  batch_size: 24
  image_size: 384
  resampling: bilinear
  epochs: 1
  lr: 1e-3
  warmup: 0.1
  clip_value: 100
  class_weight: 0.1
  triplet_weight: 0

quick:
  like: quick-retrieval
