description: WARG on LuSNAR, transferred to South and fine-tuned on YuTu-2, beside bev-ncc.
runs:
  - {method: warg, dataset: lusnar}
  - {method: warg, dataset: south, train_on: lusnar}
  - {method: warg, dataset: yutu2, pretrain_on: lusnar}
  - {method: bev-ncc, dataset: [lusnar, south, yutu2]}
