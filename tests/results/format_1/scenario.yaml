# Format 1 as first released. Never change or remake these files: a new format gets a folder of its own.
# The result beside this file was made with: ksim run scenario.yaml --out result
#
# On one node of 3 cores, `web` takes 1. Pods of 2 cores arrive at 0, 10 and 20 s, and run for 60 s in turn.
apiVersion: ksim/v1
kind: Scenario
duration: 200s
measure: {step: 100s}
nodePools:
- {name: main, count: 1, allocatable: {cpu: 3, memory: 8Gi}, hourlyCost: 18}
arrivals:
- name: batch
  every: 10s
  count: 3
  template:
    kind: Pod
    spec: {containers: [{name: work, resources: {requests: {cpu: 2}}}]}
behaviors:
- {match: {owner: Arrivals/batch}, runtime: 60s}
- {match: {owner: Deployment/web}, startup: 20s}
events:
- {at: 190s, do: cordon, nodes: main-0}
expect:
- {metric: pending_seconds.max, max: 100s}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: "app:1", resources: {requests: {cpu: 1}}}]}
