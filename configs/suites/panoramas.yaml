description: Sample4Geo on CVUSA, CVACT and VIGOR, and on CVUSA with an unknown heading and a limited view.
runs:
  - {method: sample4geo, dataset: [cvusa, cvact, vigor]}
  - {method: sample4geo, dataset: cvusa, perturb: ["fov:360", "fov:180", "fov:90", "fov:70"]}
