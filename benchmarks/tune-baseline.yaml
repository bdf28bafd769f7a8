about: Flat training under several settings, so that the methods meet a tuned baseline.
rows:
  - {name: "AdamW 2e-3, backbone 0.5x", settings: {optimiser: adamw, lr: 2e-3, backbone_lr: 0.5}}
  - {name: "AdamW 5e-3, backbone 0.5x", settings: {optimiser: adamw, lr: 5e-3, backbone_lr: 0.5}}
  - {name: "Muon 6e-3, backbone 0.2x", settings: {optimiser: muon, lr: 6e-3, backbone_lr: 0.2}}
  - {name: "Muon 6e-3, backbone 0.2x, no Jaccard", settings: {optimiser: muon, lr: 6e-3, backbone_lr: 0.2, jaccard: 0}}
  - {name: "Muon 6e-3, backbone 0.5x", settings: {optimiser: muon, lr: 6e-3, backbone_lr: 0.5}}
  - {name: "Muon 1.2e-2, backbone 0.35x", settings: {optimiser: muon, lr: 1.2e-2, backbone_lr: 0.35}}
