"""From a KubeSchedulerConfiguration and plugin files to the plugins that run."""
