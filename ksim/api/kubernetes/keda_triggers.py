"""The triggers of KEDA's ScaledObjects and ScaledJobs."""

from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, create_model, model_validator
from pydantic.alias_generators import to_snake

from ksim.api.base import Model, Text
from ksim.api.fields import FieldError, quote, within
from ksim.api.kubernetes.hpa import MetricSpec
from ksim.api.values.cron import check_time_zone, parse_schedule
from ksim.api.values.quantity import parse_quantity

# Each scaler has its own names for its target and its activation threshold.
_TARGET_KEYS = """
    queueLength listLength lagThreshold threshold messageCount targetValue queryValue value blobCount
    depthThreshold lagCount messageCountTarget msgBacklogThreshold objectCount pendingEntriesCount queueDepth
    shardCount streamLength subscriptionSize targetMetricValue targetObjectCount targetPipelinesQueueLength
    targetQueryValue targetQueueSize targetWorkflowQueueLength thresholdValue unprocessedEventThreshold
    messageReceiveRateTarget messageSpoolUsageTarget aggregatedClientTxMsgRateTarget
    aggregatedClientTxByteRateTarget aggregatedClientAverageTxMsgRateTarget
    aggregatedClientAverageTxByteRateTarget
"""
_TARGETS = _TARGET_KEYS.split()
_ACTIVATIONS = [f"activation{key[0].upper()}{key[1:]}" for key in _TARGETS]
_DEFAULT_TARGETS = {
    1: "azure-pipelines forgejo-runner github-runner selenium-grid",
    2: "aws-dynamodb-streams aws-kinesis-stream openstack-swift",
    5: """aws-sqs-queue azure-blob azure-queue azure-servicebus gcp-spanner gcp-stackdriver redis
        redis-cluster redis-cluster-streams redis-sentinel redis-sentinel-streams redis-streams temporal""",
    10: "activemq apache-kafka artemis-queue gcp-pubsub kafka liiklus nats-jetstream nsq pulsar",
    20: "ibmmq rabbitmq",
    64: "azure-eventhub",
    100: "gcp-cloudtasks gcp-storage graphite",
}


_NUMBERS: dict[str, Any] = {to_snake(key): (Text, "") for key in (*_TARGETS, *_ACTIVATIONS)}
_Numbers: Any = create_model("_Numbers", __base__=Model, __module__=__name__, **_NUMBERS)


class TriggerMetadata(_Numbers):
    """Only these keys are read, and so saved. Others hold addresses and passwords."""

    type: Text = ""
    """Where `cpu` and `memory` had their `metricType` before KEDA 2.18."""
    value: Text = ""
    container_name: Text = ""
    start: Text = ""
    end: Text = ""
    timezone: Text = ""
    desired_replicas: Text = ""


class Trigger(Model):
    type: Text = Field(min_length=1)
    name: Text = ""
    metric_type: Literal["AverageValue", "Value", "Utilization", ""] = ""
    metadata: TriggerMetadata = Field(default_factory=TriggerMetadata)

    @property
    def is_resource(self) -> bool:
        return self.type in ("cpu", "memory")

    @cached_property
    def target(self) -> float | None:
        """None if it has none, as with an external scaler, which gives its own."""
        if self.type == "cron":
            return 1.0
        defaults = (target for target, types in _DEFAULT_TARGETS.items() if self.type in types.split())
        return self._number(_TARGETS) or next(defaults, None)

    @cached_property
    def activation(self) -> float:
        return self._number(_ACTIVATIONS) or 0.0

    def _number(self, keys: list[str]) -> float | None:
        for key in keys:
            if text := getattr(self.metadata, to_snake(key)):
                with within("metadata"), within(key):
                    if (number := float(parse_quantity(text))) < 0:
                        raise ValueError("this must not be below 0.")
                if number:
                    return number
        return None

    def metric_spec(self, index: int) -> MetricSpec:
        """Return what it adds to the HPA."""
        if not self.is_resource:
            kind: str = self.metric_type or "AverageValue"
            target = {"type": kind, "value" if kind == "Value" else "averageValue": self.target or 1}
            source = {"metric": {"name": f"s{index}-{self.type}"}, "target": target}
            return MetricSpec.model_validate({"type": "External", "external": source})
        kind, container = self.metric_type or self.metadata.type, self.metadata.container_name
        key = "averageUtilization" if kind == "Utilization" else "averageValue"
        target = {"type": kind, key: self.metadata.value}
        resource = {"name": self.type, "container": container, "target": target}
        if container:
            return MetricSpec.model_validate({"type": "ContainerResource", "containerResource": resource})
        return MetricSpec.model_validate({"type": "Resource", "resource": resource})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_resource:
            if (self.metric_type or self.metadata.type) not in ("Utilization", "AverageValue"):
                raise FieldError(("metricType",), f"`{self.type}` needs Utilization or AverageValue here.")
            try:
                self.metric_spec(0)
            except ValidationError:
                advice = "Write a whole percentage without %, or for AverageValue a quantity."
                raise FieldError(("metadata", "value"), f"this is no target. {advice}") from None
        elif self.metric_type == "Utilization":
            raise FieldError(
                ("metricType",), "only `cpu` and `memory` take this. Write AverageValue or Value."
            )
        elif self.type == "cron":
            self._check_cron()
        else:
            _ = self.target, self.activation
        return self

    def _check_cron(self) -> None:
        given = self.metadata
        with within("metadata"):
            for key, check in (
                ("start", parse_schedule),
                ("end", parse_schedule),
                ("timezone", check_time_zone),
            ):
                with within(key):
                    check(getattr(given, key))
            if given.start == given.end:
                raise FieldError(("end",), "this is the same as `start`. Give another time.")
            if not given.desired_replicas.isdecimal() or not int(given.desired_replicas):
                message = f"{quote(given.desired_replicas)} is no number of replicas. Write 1 or more."
                raise FieldError(("desiredReplicas",), message)
