description: MFAF's Table 9, on shifted drone views. Each model is trained once.
runs:
  - method: [mfaf, mccg, fsra]
    dataset: university1652
    perturb: [null, "black-pad:20", "black-pad:40", "black-pad:60", "flip-pad:20", "flip-pad:40", "flip-pad:60"]
    set: {tasks: d2s}
