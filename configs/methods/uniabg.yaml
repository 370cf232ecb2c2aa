paper:
  backbone: convnext_base.fb_in22k_ft_in1k
  augmentation: uniabg
  batch_size: 24
  image_size: 384
  resampling: bilinear
  epochs: 1
  lr: 1e-3
  warmup: 0.1
  clip_value: 100
  class_weight: 0.1
  triplet_weight: 0
  # What the released schedule really gives.
  stage1_lr: [0, 1.268e-6, 2.536e-6, 3.804e-6, 5.072e-6]

quick:
  like: quick-retrieval
  max_steps: 50
  sampler: places
  tile_steps: 50
  stage1_lr: [1e-4]
  stage1_steps: 15
  adversarial_from: 0
  rounds: 2
  min_confidence: 0.2
  confidence_step: 0
  restart: false
  center_views: true

datasets:
  sues200:
    paper: {stage1_steps: 400, stage1_lr: [0, 8e-6, 1.6e-5, 2.4e-5, 3.2e-5]}
  denseuav:
    # A place has three drone views, where the authors' settings need at least five.
    paper: &three_views {k1: 8, k2: 3, eps: 0.55, min_samples: 2}
    quick: *three_views
  demo-town:
    quick: {tile_steps: 25, stage1_steps: 5, rounds: 1, max_steps: 30}
