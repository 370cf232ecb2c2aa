description: MFAF's Tables 5 to 7, on its branches, attention and pooling.
defaults: {method: mfaf, dataset: university1652}
runs:
  - set: {branches: [[original], [original, high], [original, low]]}
  - set: {fsa: false}
  - set: {fsa_pooling: [zpool, aap, ap, mp]}
