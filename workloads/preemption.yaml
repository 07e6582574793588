# Urgent GPU jobs preempt batch training on a busy cluster: compare preemption policies on it.
# On average the jobs ask for about nine tenths of the 128 GPUs.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: low}
value: 10
---
apiVersion: ksim/v1
kind: Scenario
duration: 2d
nodePools:
- {name: gpu, count: 16, allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}}
arrivals:
- name: urgent
  rate: 30/h
  template:
    kind: Pod
    spec:
      priorityClassName: high
      restartPolicy: Never
      containers:
      - name: trial
        resources:
          requests: {cpu: 8, memory: 32Gi}
          limits: {nvidia.com/gpu: {choice: [1, 2, 4, 8], weights: [12, 5, 2, 1]}}
- name: batch
  rate: 20/h
  resubmit: true
  template:
    kind: Pod
    spec:
      priorityClassName: low
      restartPolicy: Never
      terminationGracePeriodSeconds: {choice: [10, 30, 120]}
      containers:
      - name: train
        resources:
          requests: {cpu: 8, memory: 64Gi}
          limits: {nvidia.com/gpu: {choice: [1, 2, 4], weights: [5, 3, 2]}}
behaviors:
- match: {owner: Arrivals/urgent}
  runtime: {lognormal: {median: 20m, sigma: 1, max: 6h}}
- match: {owner: Arrivals/batch}
  runtime: {lognormal: {median: 90m, sigma: 1, max: 24h}}
  checkpoint: {every: 2h, restore: 1m}
