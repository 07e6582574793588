# Zone a dies at 10m and is back at 30m. How long is the shop short of replicas?
#
#   ksim run workloads/zone-outage.yaml --out results/outage && ksim plot results/outage
#
# What to look for in the figure of replicas:
# - `serving` drops at once, but `ready` only 40 to 55 s later. Until then traffic still goes to dead pods.
# - `web` tolerates a dead node for the default 300 s, and `checkout` for 30 s, so `checkout` is whole much sooner.
#   Both come back in steps: the nodes of a zone are tainted one every 10 s.
# - `db` stays one short until the zone returns: a StatefulSet's pod is not replaced while it is Terminating.
apiVersion: ksim/v1
kind: Scenario
duration: 40m
nodePools:
- {name: general, count: 9, zones: [a, b, c], allocatable: {cpu: 8, memory: 32Gi}, hourlyCost: 0.38}
behaviors:
- {startup: 20s, shutdown: 5s}
events:
- {name: outage, at: 10m, do: fail, nodes: {zone: a}, for: 20m}
expect:
- {metric: serving.min, match: {owner: Deployment/web}, from: 5m, min: 12}
- {metric: serving.min, match: {owner: Deployment/checkout}, from: 13m, min: 6}
- {metric: serving.min, match: {owner: Deployment/web}, from: 17m, min: 18}
- {metric: serving.max, match: {owner: StatefulSet/db}, from: 11m, until: 30m, max: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 18
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: shop/web:1, resources: {requests: {cpu: 1, memory: 2Gi}}}
      topologySpreadConstraints:
      # Without `nodeTaintsPolicy: Honor` the dead zone would still count, and the replacements would stay Pending.
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        labelSelector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 6
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      tolerations:
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
      - {name: checkout, image: shop/checkout:1, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
      - {name: db, image: shop/db:1, resources: {requests: {cpu: 2, memory: 8Gi}}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: db}}}
