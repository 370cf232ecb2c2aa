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
  cvusa: &panoramas
    paper: &panorama_recipe
      view_sizes: {ground: [140, 768]}
      epochs: 40
      warmup: 0.025 # one epoch
      hard_negatives: true
      mine_every: 4
    quick: &quick_panoramas
      view_sizes: {ground: [64, 256]}
      image_size: 96
      test_rotations: 1 # a tile's north is the panorama's
      max_steps: 200
  cvact: *panoramas
  vigor:
    paper: {<<: *panorama_recipe, view_sizes: {ground: [384, 768]}}
    quick: *quick_panoramas
  demo-street: *panoramas
