"""Records what real Kubernetes binaries do. They listen on loopback only, and no kubelet runs."""

import argparse
import gzip
import json
from pathlib import Path

from tests.recordings import cases, decisions, timelines
from tests.recordings.local_cluster import local_cluster

parser = argparse.ArgumentParser(prog="python -m tests.recordings", description=__doc__)
parser.add_argument(
    "binaries", type=Path, help="has etcd, kube-apiserver, -scheduler and -controller-manager"
)
parser.add_argument(
    "file", type=Path, help="NAME.jsonl.gz gets decisions; NAME.yaml is played, for NAME.json"
)
parser.add_argument("--seeds", type=int, nargs=2, default=(0, 120), metavar=("FIRST", "END"))
given = parser.parse_args()

with local_cluster(given.binaries) as cluster:
    if given.file.suffix == ".yaml":
        lives = timelines.record(cluster, given.file)
        given.file.with_suffix(".json").write_text("[\n" + ",\n".join(map(json.dumps, lives)) + "\n]\n")
    else:
        records = [decisions.record(cluster, seed, cases.generate(seed)) for seed in range(*given.seeds)]
        given.file.write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode(), mtime=0))
