description: MFAF's Tables 2 to 4, with the baselines that cvgl implements.
runs:
  - method: [mfaf, mccg, fsra]
    dataset: [university1652, sues200, denseuav]
  - method: [lpn, sample4geo]
    dataset: university1652
