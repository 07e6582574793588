# Each waiting pod is woken by another kind of event: a pod gone, a pod bound, and a node added.
--- {apiVersion: v1, kind: Node, metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 20}}}
--- {apiVersion: v1, kind: Pod, metadata: {name: loner, labels: {app: loner}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 26
behaviors:
- {match: {owner: Pod/loner}, runtime: 12}
events:
- at: 2
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: shy, labels: {app: shy}}, spec: {restartPolicy: Never, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: loner}}}]}}, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}]
- at: 3
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: fan, labels: {app: fan}}, spec: {restartPolicy: Never, affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: star}}}]}}, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}]
- at: 4
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: big, labels: {app: big}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 6}}}]}}]
- at: 8
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: star, labels: {app: star}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}]
- at: 20
  do: apply
  objects: [{apiVersion: v1, kind: Node, metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}, status: {allocatable: {cpu: 8, memory: 8Gi, pods: 20}}}]
