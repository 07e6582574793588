"""Each node's life: admission, containers, restarts, CPU sharing, OOM kills and pressure eviction."""

from ksim.kubelet.kubelets import Kubelets

__all__ = ["Kubelets"]
