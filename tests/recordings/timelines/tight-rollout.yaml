# A rollout has no room to surge in until a Job is done.
--- {apiVersion: v1, kind: Node, metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 20}}}
--- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 40
behaviors:
- {match: {owner: Deployment/web}, startup: 4, shutdown: 3}
- {match: {owner: Job/batch}, runtime: 14}
events:
- at: 5
  do: apply
  objects: [{apiVersion: batch/v1, kind: Job, metadata: {name: batch}, spec: {template: {metadata: {labels: {app: batch}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}}}]
- at: 9
  do: apply
  objects: [{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: 'app:2', resources: {requests: {cpu: 1}}}]}}}}]
