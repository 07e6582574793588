"""Reads instance types and prices. What the AWS CLI prints becomes CSV first, which a result saves."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ksim.api.errors import InputError, suggest
from ksim.api.kubernetes.karpenter import ON_DEMAND, SPOT
from ksim.api.scenario.cloud import DEVICES, FACTS, Machine, PriceKey
from ksim.api.values.units import parse_size
from ksim.inputs.data.tables import Table, rows_as_csv
from ksim.inputs.read import trees
from ksim.inputs.read.sources import Source

Row = Mapping[str, object]

MACHINE_COLUMNS = ("name", "arch", "cores", "memory_mib", "eni_pods", "local_gb", "capacity_types")
PRICE_COLUMNS = ("instance_type", "price")
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_CAPACITY_TYPES = {"": "", "spot": SPOT, "ondemand": ON_DEMAND}


def machines_as_csv(source: Source) -> Source:
    return _as_csv(source, "InstanceTypes", "describe-instance-types", _machine_rows)


def prices_as_csv(source: Source) -> Source:
    return _as_csv(source, "SpotPriceHistory", "describe-spot-price-history", _spot_price_rows)


def _as_csv(source: Source, key: str, command: str, convert: Callable[[list[Any]], Iterator[Row]]) -> Source:
    text = source.text().lstrip()
    if not text.startswith(("{", "[", key)):
        return source
    advice = f"Give the whole output of `aws ec2 {command} --output json`."
    pages = [trees.get(page, key) or page for page in source.parse().documents]
    try:
        rows = list(convert([item for page in pages if isinstance(page, list) for item in page]))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError) as error:
        lack = f"lacks {error}" if isinstance(error, KeyError) else "is not as AWS writes it"
        raise InputError(f"{source.name}: an entry of {key} {lack}. {advice}") from None
    if not rows:
        raise InputError(f"{source.name}: this has no {key} for Linux. {advice}")
    return rows_as_csv(source, dict.fromkeys(column for row in rows for column in row), rows)


def _kebab(name: object) -> str | None:
    return None if name is None else str(name).replace(" ", "-").lower()


def _machine_rows(entries: list[Any]) -> Iterator[Row]:
    for info in entries:
        processor, network = info["ProcessorInfo"], info["NetworkInfo"]
        architectures = [
            _ARCHITECTURES[name] for name in processor["SupportedArchitectures"] if name in _ARCHITECTURES
        ]
        if not architectures:  # a Mac
            continue
        card = network.get("NetworkCards", [network])[network.get("DefaultNetworkCardIndex", 0)]
        storage, ebs = info.get("InstanceStorageInfo", {}), info.get("EbsInfo", {})
        optimized = ebs.get("EbsOptimizedSupport") == "default"
        yield {
            "name": info["InstanceType"],
            "arch": architectures[0],
            "cores": info["VCpuInfo"]["DefaultVCpus"],
            "memory_mib": info["MemoryInfo"]["SizeInMiB"],
            "eni_pods": card["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2,
            "local_gb": storage.get("TotalSizeInGB", 0),
            "capacity_types": " ".join(
                kind for kind in info["SupportedUsageClasses"] if kind in (ON_DEMAND, SPOT)
            ),
            "vpc.amazonaws.com/efa": trees.get(network, "EfaInfo", "MaximumEfaInterfaces"),
            "hypervisor": info.get("Hypervisor"),
            "cpu-manufacturer": _kebab(processor.get("Manufacturer")),
            "cpu-sustained-clock-speed-mhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000),
            "encryption-in-transit-supported": str(
                network.get("EncryptionInTransitSupported", False)
            ).lower(),
            "local-nvme": None
            if storage.get("NvmeSupport") == "unsupported"
            else storage.get("TotalSizeInGB"),
            "ebs-bandwidth": trees.get(ebs, "EbsOptimizedInfo", "MaximumBandwidthInMbps")
            if optimized
            else None,
            "network-bandwidth": _bandwidth(network),
            **_accelerators(info),
        }


def _bandwidth(network: Any) -> int | None:
    return (
        int(1000 * sum(card.get("BaselineBandwidthInGbps", 0) for card in network.get("NetworkCards", ())))
        or None
    )


def _accelerators(info: Any) -> Row:
    row: dict[str, object] = {}
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        resource = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}
        row[resource.get(gpu["Manufacturer"], "other")] = row["gpu-count"] = gpu.get("Count", 0)
        row["gpu-name"], row["gpu-manufacturer"] = _kebab(gpu["Name"]), _kebab(gpu["Manufacturer"])
        row["gpu-memory"] = gpu["MemoryInfo"]["SizeInMiB"]
    neurons = info.get("NeuronInfo", {}).get("NeuronDevices", ())
    for device in neurons or info.get("InferenceAcceleratorInfo", {}).get("Accelerators", ()):
        row["accelerator-name"], row["accelerator-count"] = _kebab(device["Name"]), device["Count"]
        row["accelerator-manufacturer"] = _kebab(device.get("Manufacturer", "aws"))
    for device in neurons:
        row["aws.amazon.com/neuron"] = device["Count"]
        row["aws.amazon.com/neuroncore"] = device["Count"] * device["CoreInfo"]["Count"]
    return row


def _spot_price_rows(entries: list[Any]) -> Iterator[Row]:
    """Karpenter goes by the latest price of each type in each zone."""
    linux = (
        entry for entry in entries if entry.get("ProductDescription", "Linux/UNIX").startswith("Linux/UNIX")
    )
    latest = {
        (entry["InstanceType"], entry["AvailabilityZone"]): entry["SpotPrice"]
        for entry in sorted(linux, key=lambda entry: str(entry.get("Timestamp")))
    }
    return (
        {"instance_type": name, "capacity_type": SPOT, "zone": zone, "price": price}
        for (name, zone), price in latest.items()
    )


def read_machines(table: Table) -> tuple[Machine, ...]:
    cores, memory, eni_pods, local = (
        table.numbers(name, parse_size).astype(int).tolist() for name in MACHINE_COLUMNS[2:6]
    )
    devices = {name: table.numbers(name, parse_size, empty=0).astype(int).tolist() for name in DEVICES}
    facts = {name: table.texts(name) for name in FACTS}
    names, architectures, kinds = (table.texts(name) for name in ("name", "arch", "capacity_types"))
    return tuple(
        Machine(
            *(names[row], architectures[row], cores[row], memory[row], eni_pods[row], local[row]),
            tuple(kinds[row].split()),
            {name: counts[row] for name, counts in devices.items() if counts[row]},
            {name: texts[row] for name, texts in facts.items() if texts[row]},
        )
        for row in range(len(table))
    )


def read_prices(table: Table, default: str) -> dict[PriceKey, float]:
    """`default` is the capacity type of a row that names none."""
    amounts = table.numbers("price", lambda text: parse_size(text.removeprefix("$")), empty=-1).tolist()
    prices: dict[PriceKey, float] = {}
    rows = zip(*map(table.texts, ("instance_type", "capacity_type", "zone")), amounts, strict=True)
    for row, (name, written, zone, price) in enumerate(rows):
        kind = _CAPACITY_TYPES.get("".join(filter(str.isalpha, written.lower())))
        if kind is None:
            raise table.error(
                row, "capacity_type", f"{written!r} is not known. {suggest(written, (ON_DEMAND, SPOT))}"
            )
        if price >= 0 and prices.setdefault((name, kind or default, zone), price) != price:
            raise table.error(row, "price", f"{name} has another price above. Keep one region and system.")
    return prices
