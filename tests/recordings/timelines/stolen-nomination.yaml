# A preemptor waits for a slow victim. Its room is kept from a small pod, but a higher preemptor takes it.
--- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: mid}, value: 5}
--- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 9}
--- {apiVersion: v1, kind: Node, metadata: {name: n0, labels: {kubernetes.io/hostname: n0}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 20}}}
--- {apiVersion: v1, kind: Pod, metadata: {name: victim, labels: {app: victim}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 3}}}]}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 36
behaviors:
- {match: {owner: Pod/victim}, shutdown: 12}
- {match: {owner: Pod/first}, runtime: 6}
- {match: {owner: Pod/second}, runtime: 6}
events:
- at: 3
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: first, labels: {app: first}}, spec: {restartPolicy: Never, priorityClassName: mid, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 4}}}]}}]
- at: 6
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: small, labels: {app: small}}, spec: {restartPolicy: Never, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 1}}}]}}]
- at: 9
  do: apply
  objects: [{apiVersion: v1, kind: Pod, metadata: {name: second, labels: {app: second}}, spec: {restartPolicy: Never, priorityClassName: high, containers: [{name: main, image: 'app:1', resources: {requests: {cpu: 4}}}]}}]
