# A busy day on six nodes: batch work queues up, and urgent jobs preempt it.
# Try: --set nodePools.general.count=8, or --set scheduler.preemption=NoPreemption
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: service}
value: 10000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: batch}
value: 10
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      priorityClassName: service
      containers:
      - {name: web, image: web:1, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 12h
seed: 1

nodePools:
- name: general
  count: 6
  zones: [a, b, c]
  allocatable: {cpu: 8, memory: 32Gi}
  hourlyCost: 0.38

arrivals:
- name: batch
  rate: {ramp: {0h: 40/h, 4h: 110/h, 8h: 40/h}}   # the peak is more than the cluster can serve
  resubmit: true
  template:
    kind: Pod
    spec:
      priorityClassName: batch
      containers:
      - {name: work, image: batch:1, resources: {requests: {cpu: {choice: [1, 2, 4]}, memory: 4Gi}}}
- name: urgent
  rate: 12/h
  template:
    kind: Pod
    spec:
      priorityClassName: urgent
      containers:
      - {name: work, image: urgent:1, resources: {requests: {cpu: 4, memory: 8Gi}}}

behaviors:
- match: {owner: Deployment/web}
  cpu: 40%
  memory: 60%
- match: {owner: Arrivals/batch}
  runtime: {lognormal: {median: 8m, sigma: 0.7, max: 1h}}
  cpu: {uniform: {min: 50%, max: 100%}}
  memory: 70%
  shutdown: 10s
  checkpoint: {every: 5m}
- match: {owner: Arrivals/urgent}
  runtime: {exponential: {mean: 5m}}

expect:
- {metric: pending_seconds.p95, match: {priorityClass: urgent}, max: 1m}
- {metric: ready.min, match: {owner: Deployment/web}, from: 1m, min: 6}
