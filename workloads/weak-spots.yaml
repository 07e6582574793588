# A shop on six nodes, with weak spots for `ksim check` to find.
#
#   ksim example weak-spots > shop.yaml
#   ksim check shop.yaml --out results/shop
#
# Only `web` is sound. Each of the others looks fine until one kind of fault comes.
apiVersion: ksim/v1
kind: Scenario
duration: 1h
nodePools:
- {name: general, count: 6, zones: [a, b, c], allocatable: {cpu: 4, memory: 16Gi}, hourlyCost: 0.2}
behaviors:
- {startup: 20s, shutdown: 5s, cpu: 50%, memory: 70%}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        labelSelector: {matchLabels: {app: web}}
      containers:
      - {name: web, image: "web:1", resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart}
spec:
  replicas: 1
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers:
      - {name: cart, image: "cart:1", resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search}
spec:
  replicas: 4
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: search, image: "search:1", resources: {requests: {cpu: 500m, memory: 2Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: search}
spec:
  minAvailable: 4
  selector: {matchLabels: {app: search}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 4
  strategy: {type: Recreate}
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
      - {name: checkout, image: "checkout:1", resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: images}
spec:
  replicas: 4
  selector: {matchLabels: {app: images}}
  template:
    metadata: {labels: {app: images}}
    spec:
      containers:
      - {name: images, image: "images:1", resources: {requests: {cpu: 1, memory: 1Gi}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: images}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: images}
  minReplicas: 4
  maxReplicas: 20
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disk}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 1
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
      - {name: db, image: "db:1", resources: {requests: {cpu: 1, memory: 4Gi}}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      storageClassName: disk
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 100Gi}}
