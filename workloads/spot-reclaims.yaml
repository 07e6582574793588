# Batch work on spot nodes. About every 20 minutes the cloud takes one back, with two minutes' notice, and five
# minutes later there is a new one. How much work is lost, and what does checkpointing save?
#
#   ksim run workloads/spot-reclaims.yaml --out results/spot && ksim plot results/spot
#
# What to look for in the `jobs` table: the two streams are alike, but `restarting` begins again after each reclaim.
# It loses many times the CPU time (`lost_cpu_seconds`) that `checkpointing` does, and has the longer tail of `slowdown`.
apiVersion: ksim/v1
kind: Scenario
nodePools:
- {name: spot, count: 12, zones: [a, b, c], allocatable: {cpu: 8, memory: 32Gi}, hourlyCost: 0.12}
arrivals:
- name: restarting
  rate: 12/h
  until: 24h
  resubmit: true
  template: &work
    kind: Pod
    spec:
      containers:
      - {name: work, image: batch:1, resources: {requests: {cpu: 2, memory: 4Gi}}}
- name: checkpointing
  rate: 12/h
  until: 24h
  resubmit: true
  template: *work
behaviors:
- {runtime: {lognormal: {median: 45m, sigma: 0.6, max: 4h}}, shutdown: 10s}
- {match: {owner: Arrivals/checkpointing}, checkpoint: {every: 5m, restore: 20s}}
events:
- {name: reclaim, every: {exponential: {mean: 20m}}, do: remove, nodes: {pool: spot, count: 1}, notice: 2m, for: 5m}
expect:
- {metric: lost_cpu_seconds.mean, match: {owner: Arrivals/checkpointing}, max: 150}
- {metric: lost_cpu_seconds.mean, match: {owner: Arrivals/restarting}, min: 400}
