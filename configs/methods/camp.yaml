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

quick:
  like: quick-retrieval

datasets:
  sues200:
    paper: {position_scale: 0.1, alignment_weight: 1}
