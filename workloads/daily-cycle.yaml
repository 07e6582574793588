# A shop over two days. HPAs follow the load, and the cluster autoscaler follows the pods. A sale at 19:00 on each
# day doubles the front end's load within two minutes. What does the cluster cost, and how long do new pods wait?
#
#   ksim run workloads/daily-cycle.yaml --out results/daily && ksim plot results/daily
#
# What to look for in the `spike` figure: replicas follow the load, and nodes follow them up within two minutes but
# come down late. Pods that need a new node wait for it. To keep room ready, give the placeholders some replicas:
#
#   ksim run workloads/daily-cycle.yaml --set Deployment/headroom.spec.replicas=4
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 17
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: web:1, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 3
  maxReplicas: 200
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 7
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
      - {name: api, image: api:1, resources: {requests: {cpu: 2, memory: 6Gi}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: api}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  minReplicas: 3
  maxReplicas: 60
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
---
# Any real pod preempts a placeholder, which then waits for the new node in its place. Below -10 it would buy none.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: placeholder}
value: -10
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: headroom}
spec:
  replicas: 0
  selector: {matchLabels: {app: headroom}}
  template:
    metadata: {labels: {app: headroom}}
    spec:
      priorityClassName: placeholder
      terminationGracePeriodSeconds: 0
      containers:
      - {name: pause, image: pause:1, resources: {requests: {cpu: 4, memory: 12Gi}}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 2d
nodePools:
- name: general
  count: 6
  zones: [a, b, c]
  allocatable: {cpu: 8, memory: 32Gi}
  hourlyCost: 0.38
  autoscale: {min: 3, max: 60, provisionTime: {lognormal: {median: 90s, sigma: 0.3}}}
behaviors:
- {startup: 20s, shutdown: 5s, memory: 70%}
- match: {owner: Deployment/web}
  load:
    ramp: {0h: 10, 4h: 5, 7h: 9, 12h: 28, 15h: 22, 19h: 26, 19h2m: 52, 19h40m: 48, 20h: 24, 24h: 10}
    repeat: 24h
- match: {owner: Deployment/api}
  load: {ramp: {0h: 8, 4h: 4, 8h: 10, 13h: 24, 17h: 18, 20h: 22, 24h: 8}, repeat: 24h}
- {match: {owner: Deployment/headroom}, startup: 0s, cpu: 0, memory: 0}
expect:
- {metric: pending_seconds.p99, match: {labels: {app: web}}, max: 4m}
- {metric: ready_nodes.min, max: 5}
- {metric: ready_nodes.max, min: 14}
