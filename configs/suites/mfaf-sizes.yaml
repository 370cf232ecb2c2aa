description: MFAF's Table 8, on input sizes.
runs:
  - method: mfaf
    dataset: university1652
    set: {image_size: [196, 280, 378, 448, 588]}
