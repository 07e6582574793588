# Twelve nodes are replaced, two at a time, under disruption budgets. Will it finish, and how long does it take?
#
#   ksim run workloads/node-upgrade.yaml --out results/upgrade && ksim plot results/upgrade
#
# What to look for:
# - The `actions` table says when the upgrade finished. The budgets set the pace: `search` takes 90 s to start, and
#   only one of its pods may be away at a time.
# - `ready` never falls below what a budget allows, and the number of nodes never below 12, thanks to `surge`.
# - Add `--set PodDisruptionBudget/search.spec.maxUnavailable=0`: the upgrade never ends, and the summary names
#   the budget that blocks it.
apiVersion: ksim/v1
kind: Scenario
nodePools:
- {name: general, count: 12, zones: [a, b, c], allocatable: {cpu: 8, memory: 32Gi}, hourlyCost: 0.38}
behaviors:
- {startup: 20s, shutdown: 10s}
- {match: {owner: StatefulSet/search}, startup: 90s}
events:
- {name: upgrade, at: 10m, do: drain, nodes: {pool: general}, parallel: 2, then: replace, surge: 2}
expect:
- {metric: ready.min, match: {owner: Deployment/web}, from: 10m, min: 36}
- {metric: ready.min, match: {owner: StatefulSet/search}, from: 10m, min: 5}
- {metric: ready_nodes.min, min: 12}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 40
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: shop/web:1, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  minAvailable: 90%
  selector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: search}
spec:
  replicas: 6
  serviceName: search
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: search, image: shop/search:1, resources: {requests: {cpu: 2, memory: 12Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: search}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: search}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers:
      - {name: logs, image: shop/logs:1, resources: {requests: {cpu: 100m, memory: 128Mi}}}
