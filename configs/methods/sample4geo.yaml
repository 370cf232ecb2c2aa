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
  like: quick-retrieval
  image_size: 128
  max_steps: 220

datasets:
  sues200:
    # It has 120 training places, and none may appear twice in a batch.
    paper: {batch_size: 64}
