paper:
  backbone: vit_large_patch16_dinov3.lvd1689m
  image_size: 1024
  min_size: 256
  batch_size: 8
  epochs: 10
  lr: 1e-4
  warmup_steps: 500
  keep_best: true

quick:
  backbone: resnet18.a1_in1k
  backbone_levels: 3
  decoder: light
  image_size: 128
  map_size: 256
  min_size: null
  node_selection: area
  max_range: 0.25
  negatives: 256
  augmentation: light
  map_shift: 0.05
  share_map: true
  batch_size: 4
  max_steps: 400
  lr: 2e-3
  warmup_steps: 20
  clip_norm: 1
  keep_best: false
  grid_size: 128
  refine: true
