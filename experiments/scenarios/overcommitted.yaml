# A week of 1,000 overcommitted nodes and 20,000 pods with daily curves. Each afternoon the pods want more CPU
# than the nodes have, `search` is throttled at its limit, and `cache` leaks until it is OOM-killed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 8000
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: main, image: app:1, resources: {requests: {cpu: 500m, memory: 2Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search}
spec:
  replicas: 4000
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: main, image: app:1, resources: {requests: {cpu: 1, memory: 4Gi}, limits: {cpu: 1500m}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: 4000
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers:
      - {name: main, image: app:1, resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {memory: 3Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  replicas: 4000
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      containers:
      - {name: main, image: app:1, resources: {requests: {cpu: 250m, memory: 1Gi}}}
---
apiVersion: ksim/v1
kind: Scenario
duration: 7d
nodePools:
- {name: general, count: 1000, zones: [a, b, c], allocatable: {cpu: 12, memory: 48Gi}}
behaviors:
- match: {owner: Deployment/web}
  load: {ramp: {4h: 1000, 14h: 7000, 20h: 4000}, repeat: 24h}
  memory: {ramp: {4h: 60%, 14h: 110%}, repeat: 24h}
- match: {owner: Deployment/search}
  load: {ramp: {4h: 1000, 14h: 7000}, repeat: 24h}
  memory: 80%
- match: {owner: Deployment/cache}
  cpu: {ramp: {4h: 40%, 14h: 120%}, repeat: 24h}
  memory: {ramp: {0h: 1Gi, 60h: 4Gi}}
- match: {owner: Deployment/reports}
  cpu: {steps: {0h: 400%, 4h: 20%}, repeat: 24h}
expect:
- {metric: oom_kills.sum, match: {owner: Deployment/cache}, min: 16000, max: 16000}   # every 40 hours
- {metric: throttled_seconds.min, match: {owner: Deployment/search}, min: 27h, max: 29h}   # 4 hours a day
