"""A small, valid sample for each parser, and the Scenario fields that make ksim read it."""

import json
from typing import NamedTuple

from tests import build

FILE = "FILE"
"""Stands for the sample's path in `fields`."""


class Sample(NamedTuple):
    """Without `fields`, the file is an input itself. With `value`, the text goes into the fields instead."""

    text: str
    name: str = "sample.csv"
    fields: dict | None = None
    value: bool = False


def _trace(format, text, name="sample.csv"):
    return Sample(text, name, {"arrivals": [{"name": "log", "trace": {"format": format, "file": FILE}}]})


def _nodes(format, text):
    return Sample(text, fields={"nodePools": [{"name": "listed", "trace": {"format": format, "file": FILE}}]})


def _value(text, **fields):
    return Sample(text, fields=fields, value=True)


def _json(tree):
    return json.dumps(tree, indent=1)


_MANIFEST = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, labels: &labels {app: api, canary: no}}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  template:
    metadata:
      labels: {<<: *labels, version: 1.10}
    spec:
      containers:
      - name: main
        image: "api:1"
        resources: {requests: {cpu: 250m, memory: 1.5Gi}}
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 5}
"""
_SCENARIO = """\
apiVersion: ksim/v1
kind: Scenario
startTime: 2025-03-01T00:00:00Z
arrivals:
- name: batch
  rate: {ramp: {0h: 2/min, 12h: 30/h}, repeat: 24h}
  template:
    kind: Pod
    spec:
      containers:
      - {name: work, resources: {requests: {cpu: {choice: [1, 2], weights: [3, 1]}}}}
behaviors:
- {match: {owner: Arrivals/batch}, runtime: {lognormal: {median: 10m, sigma: 1, max: 6h}}, cpu: 40%}
events:
- {at: 1h, do: fail, nodes: {count: 50%}, for: 20m}
- {every: 2h, do: taint, nodes: main-0, taint: "repair=yes:NoExecute"}
patches:
- {match: {owner: Deployment/web}, set: {containers.*.resources.requests.cpu: 50%}}
expect:
- {metric: pending_seconds.p99, max: 10m}
"""
_NODE = build.node("old-0")
_POD = build.pod("old", nodeName="old-0", metadata={"uid": "1"}, status={"phase": "Running"})
_LOG = (
    "==== START logs for container a of pod b/c ====\nhello\n==== END logs for container a of pod b/c ====\n"
)
_SERIES = {
    "metric": {"namespace": "default", "pod": "web-5d9c7b6f4d-x2x9z", "container": "main"},
    "values": [[1740787200, "0.25"], [1740787500, "0.5"], [1740787800, "NaN"]],
}
_ATTEMPT = {
    "start_time": "2017-10-07 01:12:09",
    "end_time": "2017-10-07 01:13:23",
    "detail": [{"gpus": ["g0"]}],
}
_PHILLY = {
    "jobid": "a",
    "vc": "v",
    "user": "u",
    "submitted_time": "2017-10-07 01:11:39",
    "attempts": [_ATTEMPT],
}
_TYPE = {
    "InstanceType": "g5.xlarge",
    "SupportedUsageClasses": ["on-demand", "spot"],
    "ProcessorInfo": {"SupportedArchitectures": ["x86_64"], "SustainedClockSpeedInGhz": 3.3},
    "VCpuInfo": {"DefaultVCpus": 4},
    "MemoryInfo": {"SizeInMiB": 16384},
    "NetworkInfo": {
        "NetworkCards": [{"MaximumNetworkInterfaces": 4, "BaselineBandwidthInGbps": 2.5}],
        "Ipv4AddressesPerInterface": 15,
    },
    "GpuInfo": {
        "Gpus": [{"Name": "A10G", "Manufacturer": "NVIDIA", "Count": 1, "MemoryInfo": {"SizeInMiB": 9}}]
    },
}
_SPOT = {"InstanceType": "m5.large", "AvailabilityZone": "a", "SpotPrice": "0.04", "Timestamp": "2025-03-01"}
_CRON = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
_CRON["spec"] = {"schedule": FILE, "jobTemplate": {"spec": build.job("nightly")["spec"]}}
_STREAM = {"name": "batch", "rate": FILE, "template": {"kind": "Pod", **build.template()}}

SAMPLES = {
    "yaml": Sample(_MANIFEST, "sample.yaml"),
    "scenario": Sample(_SCENARIO, "sample.yaml"),
    "json": Sample(_json({"apiVersion": "v1", "kind": "List", "items": [_NODE, _POD]}), "sample.json"),
    "cluster-info": Sample(f"{_json(_NODE)}\n{_LOG}{_json(_POD)}\n", "sample.json"),
    "helm": Sample(
        f"NAME: a\nMANIFEST:\n---\n# Source: a/b.yaml\n{_MANIFEST}\nNOTES:\nHi: [\n", "sample.yaml"
    ),
    "job-log": _trace(
        "csv",
        "name,arrival,runtime,cpu,memory,gpu,pods,class,estimate\n"
        "a,2025-03-01 09:00,750,1.5,2Gi,0,1,normal,1200\nb,2025-03-01 09:02,1-02:30:00,2,512Mi,0,2,rush,2d\n",
    ),
    "sacct": _trace(
        "sacct",
        "JobID|User|QOS|Submit|Start|End|Timelimit|AllocTRES\n"
        "1|u|normal|2025-03-01T09:00:00|2025-03-01T09:01:00|2025-03-01T10:00:00|1-00:00:00|cpu=2,mem=4G,node=1\n"
        "2|v|rush|2025-03-01T09:05:00|2025-03-01T09:06:00|2025-03-01T09:30:00|UNLIMITED|cpu=8,mem=1.5G\n",
    ),
    "swf": _trace(
        "swf",
        "; Version: 2\n1 0 5 100 2 -1 -1 2 200 1024 1 3 1 -1 1 -1 -1 -1\n"
        "2 60 0 50 8 -1 -1 8 -1 -1 1 4 1 -1 2 -1 -1 -1\n",
        "sample.swf",
    ),
    "philly": _trace("philly", _json([_PHILLY]), "sample.json"),
    "openb": _trace(
        "alibaba-openb",
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time\n"
        "a,2000,1024,1,460,T4|V100,LS,0,500,10\nb,1000,512,0,0,,BE,20,90,20\n",
    ),
    "dlrm": _trace(
        "alibaba-dlrm",
        "instance_sn,role,app_name,cpu_request,cpu_limit,gpu_request,memory_request,memory_limit,"
        "max_instance_per_node,creation_time,scheduled_time,deletion_time\n"
        "a,CN,x,2,2,0,4.5,8,-1,,,\nb,HN,y,1,2,1,2,2,2,10,12,400\n",
    ),
    "node-list": _nodes("csv", "count,cpu,memory,gpu,gpuModel\n2,32,256Gi,4,T4\n1,7.5,64Gi,0,\n"),
    "openb-nodes": _nodes("alibaba-openb", "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,2,P100\n"),
    "curve": Sample(
        "time,load\n2025-03-01T00:00,1.5\n2025-03-01T06:00,3\n2025-03-01T07:00,250m\n",
        fields={"behaviors": [{"match": {"owner": "Deployment/web"}, "load": {"ramp": FILE}}]},
    ),
    "usage": Sample(
        "time,namespace,owner,container,cpu,memory\n"
        "0,default,Deployment/web,main,0.21,310000000\n300,default,Deployment/web,main,350m,1Gi\n",
        fields={"usage": FILE},
    ),
    "top": Sample(
        "NAMESPACE   NAME                   CPU(cores)   MEMORY(bytes)\n"
        "default     web-5d9c7b6f4d-x2x9z   250m         300Mi\n",
        "sample.txt",
        {"usage": FILE},
    ),
    "prometheus": Sample(
        _json({"status": "success", "data": {"resultType": "matrix", "result": [_SERIES]}}),
        "sample.json",
        {"usage": {"cpu": FILE}},
    ),
    "ec2-types": Sample(
        _json({"InstanceTypes": [_TYPE]}), "sample.json", {"cloud": {"ec2InstanceTypes": FILE}}
    ),
    "spot-prices": Sample(
        _json({"SpotPriceHistory": [_SPOT]}), "sample.json", {"cloud": {"spotPrices": FILE}}
    ),
    "prices": Sample(
        "instance_type,price,capacity_type,zone\nm5.large,0.096,on-demand,\nm5.large,$0.04,spot,a\n",
        fields={"cloud": {"prices": FILE}},
    ),
    "cron": _value("*/15 1-5,7 ? JAN-mar mon", events=[build.applied(60, _CRON)]),
    "duration": _value("1h30m2.5s", behaviors=[{"startup": FILE}]),
    "quantity": _value("1.5Gi", nodePools=[build.pool(memory=FILE)]),
    "rate": _value("2.5/min", arrivals=[_STREAM]),
    "set": Sample("Deployment/default/web.spec.template.metadata.labels[a.b/c]=x", value=True),
}
