"""Where instance types and their prices come from."""

import json

import pytest

import ksim
from tests.autoscaler.parts import app
from tests.build import node, pod
from tests.karpenter.parts import READY, TYPE, inputs, need, node_class, node_pool, nodes, run

MI = 2**20
FACT = "karpenter.k8s.aws/instance-"


def described(name, cores, mib, interfaces=3, addresses=10, arch="x86_64", **more):
    return {
        "InstanceType": name,
        "SupportedUsageClasses": ["on-demand", "spot"],
        "Hypervisor": "nitro",
        "ProcessorInfo": {"SupportedArchitectures": [arch], "Manufacturer": "Intel"},
        "VCpuInfo": {"DefaultVCpus": cores},
        "MemoryInfo": {"SizeInMiB": mib},
        "NetworkInfo": {"MaximumNetworkInterfaces": interfaces, "Ipv4AddressesPerInterface": addresses},
        **more,
    }


def spot_price(name, zone, price, day=2, product="Linux/UNIX"):
    place = {"InstanceType": name, "AvailabilityZone": zone, "ProductDescription": product}
    return place | {"SpotPrice": str(price), "Timestamp": f"2026-03-0{day}T00:00:00+00:00"}


@pytest.fixture
def aws(tmp_path):
    gpu = {"Name": "T4", "Manufacturer": "NVIDIA", "Count": 1, "MemoryInfo": {"SizeInMiB": 16384}}
    types = [
        described("m5.large", 2, 8192),
        described("m6g.xlarge", 4, 16384, 4, 15, "arm64"),
        described("g4dn.xlarge", 4, 16384, GpuInfo={"Gpus": [gpu]}),
        described("x9.large", 2, 8192),
    ]
    history = [
        spot_price("m5.large", "east-a", 0.05),
        spot_price("m5.large", "east-a", 0.01, day=1),
        spot_price("m5.large", "east-b", 0.04),
        spot_price("m5.large", "east-b", 0.02, day=3, product="Windows"),
    ]
    files = {
        "ec2InstanceTypes": json.dumps({"InstanceTypes": types}),
        "spotPrices": json.dumps({"SpotPriceHistory": history}),
        "prices": "Instance Type,Price\nm5.large,$0.096\nm6g.xlarge,0.154\ng4dn.xlarge,0.01\n",
    }
    for field, text in files.items():
        (tmp_path / field).write_text(text)
    return {"provisionTime": 30} | {field: str(tmp_path / field) for field in files}


def allocatable(result):
    """That of the one node beside `system`, which has 4 cores and 16Gi."""
    last = result.metrics.row(-1, named=True)
    return round(last["cpu_allocatable"] * 1000) - 4000, last["memory_allocatable"] / MI - 16384


@pytest.mark.parametrize(
    ("kind", "spec", "room"),
    [
        pytest.param("m5.large", {}, (1930, 7577 - 255 - 11 * 29 - 100), id="as AWS's provider lists it"),
        pytest.param("m6g.xlarge", {}, (3920, 15096 - 255 - 11 * 58 - 100), id="less 64 MiB on arm64"),
        pytest.param(
            "m5.large", {"kubelet": {"maxPods": 110}}, (1930, 6903), id="maxPods leaves the reserve"
        ),
        pytest.param(
            "m5.large",
            {"kubelet": {"maxPods": 110}, "amiSelectorTerms": [{"alias": "bottlerocket@latest"}]},
            (1930, 7577 - 255 - 11 * 110 - 100),
            id="but not on Bottlerocket",
        ),
        pytest.param(
            "m5.large",
            {
                "kubelet": {
                    "kubeReserved": {"cpu": "200m"},
                    "systemReserved": {"memory": "1Gi"},
                    "evictionHard": {"memory.available": "500Mi"},
                }
            },
            (1800, 7577 - 574 - 1024 - 500),
            id="key by key",
        ),
    ],
)
def test_a_described_type_gets_awss_overhead(aws, kind, spec, room):
    assert allocatable(run(node_pool(need(TYPE, kind)), node_class(**spec), app(), cloud=aws)) == room


def test_network_interfaces_limit_the_pods_on_a_node(aws):
    result = run(node_pool(need(TYPE, "m5.large")), app("web", 30, "10m"), cloud=aws, duration=READY)

    assert len(nodes(result, "name")) == 2


@pytest.mark.parametrize(
    ("requirement", "kind"),
    [
        (need(FACT + "generation", "5", operator="Gt"), "m6g.xlarge"),
        (need(FACT + "gpu-name", "t4"), "g4dn.xlarge"),
        (need("kubernetes.io/arch", "arm64"), "m6g.xlarge"),
        pytest.param(
            need(FACT + "hypervisor", "nitro"), "m5.large", id="no GPU unless it must, however cheap"
        ),
        pytest.param(need(FACT + "category", "x"), None, id="one without a price is not on sale"),
        pytest.param(need(FACT + "accelerator-name", "inferentia"), None, id="a label that none has"),
    ],
)
def test_a_described_type_gets_awss_labels(aws, requirement, kind):
    result = run(node_pool(requirement), app(), cloud=aws, duration=READY)

    assert nodes(result, "instance_type") == ([kind] if kind else [])


def test_the_latest_spot_price_for_linux_decides_the_zone_also_in_a_replay(aws, tmp_path):
    result = run(node_pool(spot=True), app(), cloud=aws, duration=READY + 3600)
    result.save(tmp_path / "saved")

    assert nodes(result, "zone", "capacity_type", "cost") == [("east-b", "spot", pytest.approx(0.04))]
    assert ksim.run(ksim.load(tmp_path / "saved" / "input")).nodes.equals(result.nodes)


def test_a_fixed_pool_may_name_a_type(aws):
    fixed = {
        "name": "fixed",
        "count": 2,
        "instanceType": "m5.large",
        "capacityType": "spot",
        "zones": ["east-a", "east-b"],
    }

    result = run(nodePools=[fixed], cloud=aws, duration="1h")

    assert nodes(result, "instance_type", "cost") == [("m5.large", 0.05), ("m5.large", 0.04)]
    assert result.metrics["cpu_allocatable"][0] == pytest.approx(2 * 1.93)


def test_a_type_that_the_cloud_lacks_is_refused(aws):
    with pytest.raises(ksim.InputError, match=r"Did you mean 'm5\.large'"):
        run(nodePools=[{"name": "fixed", "count": 1, "instanceType": "m5.larg"}], cloud=aws)


def test_a_dumps_node_gets_its_price_from_the_list(aws):
    result = run(node("old", labels={TYPE: "m5.large"}), cloud=aws, duration="1h")

    assert result.nodes.filter(name="old")["cost"].to_list() == [0.096]


@pytest.mark.parametrize(
    ("requirements", "extra", "kind"),
    [
        ([need("kubernetes.io/arch", "amd64"), need(FACT + "generation", "4", operator="Gt")], {}, "c.large"),
        ([need(TYPE, "r6g.2xlarge")], {}, "r6g.2xlarge"),
        ([need(FACT + "family", "m7i")], {}, "m7i.large"),
        ([], {"nvidia.com/gpu": 1}, "g.large"),
    ],
)
def test_with_only_node_pools_the_catalogue_is_generic_and_says_so(requirements, extra, kind):
    result = run(node_pool(*requirements), pod("work", limits=extra), cloud={})

    assert nodes(result, "instance_type", "cost") == [(kind, None)]
    assert result.pods["scheduled"].null_count() == 0
    assert any("generic catalogue" in entry["what"] for entry in result.summary["assumed"])


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("ec2InstanceTypes", '{"InstanceTypes": [{"InstanceType": "m5.large"}]}', "lacks 'ProcessorInfo'"),
        ("ec2InstanceTypes", '{"Reservations": []}', "has no InstanceTypes"),
        ("prices", "instance_type,price\nm5.large,cheap\n", ":2: column price"),
        ("prices", "instance_type,price\nm5.large,1\nm5.large,2\n", "another price above"),
        ("prices", "instance_type,capacity_type,price\nm5.large,sopt,1\n", "Did you mean 'spot'"),
        ("prices", "type,cost\nm5.large,1\n", "It needs: instance_type, price"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, field, text, message):
    (tmp_path / "file").write_text(text)

    with pytest.raises(ksim.InputError, match=message):
        ksim.load(inputs(cloud={field: str(tmp_path / "file")}))
