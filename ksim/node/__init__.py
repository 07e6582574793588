"""What happens on a node: its kubelet, its kernel, and the programs in its containers."""

from ksim.node.kubelets import Kubelets
from ksim.node.programs.programs import Programs

__all__ = ["Kubelets", "Programs"]
