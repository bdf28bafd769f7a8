"""HSNet, DependencyNet, and the tree's loss and gate, as PyTorch modules for any model and any training loop.

Each method is one file, which imports only the taxonomy and the label handling in `base.py`.
"""

from taxoseg.methods.dependency import DependencyHead, DependencyLoss, Evidence, class_graph
from taxoseg.methods.gate import SiblingGate
from taxoseg.methods.hsnet import HSNetLoss
from taxoseg.methods.tree import ClassLoss, TreeLoss

__all__ = [
    "ClassLoss",
    "DependencyHead",
    "DependencyLoss",
    "Evidence",
    "HSNetLoss",
    "SiblingGate",
    "TreeLoss",
    "class_graph",
]
