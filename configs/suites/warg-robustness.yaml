description: One WARG model under blur, occlusion, other lighting and a coarser map.
runs:
  - method: warg
    dataset: lusnar
    perturb: [null, "blur:15", "blur:45", "occlusion:0.25", "occlusion:0.5", "illumination:0.2", "illumination:0.8",
              "map-resolution:0.5", "map-resolution:0.25"]
