description: WARG's node count, weight sharing, input size and search radius.
defaults: {method: warg, dataset: lusnar}
runs:
  - set: {nodes_per_scale: [4, 16, 64, 128]}
  - set: {share_weights: false}
  - set: {image_size: [256, 512, 768]}
  - train_on: lusnar  # one model, chosen at the usual radius
    set: {search_radius: [10, 20, 30, 40]}
