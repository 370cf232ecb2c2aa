description: The three methods and two untrained baselines on rendered data; minutes on a CPU.
runs:
  - {method: zeroshot, dataset: demo-town}
  - {method: mfaf, dataset: demo-town}
  - {method: uniabg, dataset: demo-town}
  - {method: [bev-ncc, warg], dataset: demo-moon}
