description: UniABG's Tables 2 and 3, under both gallery protocols. Each model is trained once.
runs:
  - method: [uniabg, dac, sample4geo, mccg, fsra]
    dataset: [university1652, sues200]
    protocol: [full, no-distractors]
