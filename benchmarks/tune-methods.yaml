about: The readings of each paper and the remedies for it, on the tuned baseline.
rows:
  - {name: flat, settings: {method: flat}}
  - {name: HSNet, settings: {method: hsnet}}
  - {name: "HSNet, L1 on logits", settings: {method: hsnet, hsnet.compare: logits}}
  - {name: "HSNet, no gradient into C2F and F2C", settings: {method: hsnet, hsnet.stop_gradient: modules}}
  - {name: "HSNet, matching at 0.2", settings: {method: hsnet, hsnet.forward_weight: 0.2, hsnet.backward_weight: 0.2}}
  - {name: "HSNet, literal bottleneck", settings: {method: hsnet, hsnet.bottleneck: true}}
  - {name: DependencyNet, settings: {method: dependency}}
  - {name: "DependencyNet, no residual connections, gate half shut", settings: {method: dependency, dependency.residual: false}}
  - {name: "DependencyNet, no global module", settings: {method: dependency, dependency.presence: false}}
  - {name: "DependencyNet, edge graph", settings: {method: dependency, dependency.graph: edge}}
  - {name: plain convolutions, settings: {method: dependency, dependency.plain: true}}
