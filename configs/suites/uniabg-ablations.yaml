description: UniABG's Tables 1, 4 and 5, on its two modules, k and lambda.
defaults: {method: uniabg, dataset: university1652, protocol: no-distractors}
runs:
  - set: {vaab: [false, true], hgfc: [false, true]}
  - set: {k: [1, 3, 4]}
  - set: {adversarial_weight: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]}
