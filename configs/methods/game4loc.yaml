paper:
  backbone: vit_base_patch16_rope_reg1_gap_256.sbb_in1k
  augmentation: game4loc
  semi_positives: true
  batch_size: 64
  image_size: 384
  resampling: bilinear
  epochs: 5
  lr: 1e-4
  warmup: 0.02 # a tenth of an epoch
  clip_value: 100

quick:
  like: quick-retrieval

datasets:
  gta-uav/same-area:
    paper: {epochs: 20, warmup: 0.005, augmentation: game4loc-north-up}
