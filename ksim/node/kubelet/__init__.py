"""The kubelet: admission, a pod's life, probes, images and eviction."""
