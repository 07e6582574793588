apiVersion: ksim/v1
kind: Scenario
duration: 200s
measure:
  step: 100s
nodePools:
- name: main
  count: 1
  allocatable:
    cpu: 3
    memory: 8Gi
  hourlyCost: 18
arrivals:
- name: batch
  every: 10s
  count: 3
  template:
    kind: Pod
    spec:
      containers:
      - name: work
        resources:
          requests:
            cpu: 2
behaviors:
- match:
    owner: Arrivals/batch
  runtime: 60s
- match:
    owner: Deployment/web
  startup: 20s
events:
- at: 190s
  do: cordon
  nodes: main-0
expect:
- metric: pending_seconds.max
  max: 100s
seed: 0
