"""What is public is kept for good. To add to it, add to this file or to public_names.txt. Remove nothing."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import ksim
import ksim.figures
from ksim.api.scenario.events import NodeChoice
from ksim.api.scenario.spec import ScenarioSpec
from ksim.cli.app import app
from ksim.cluster.records import Work
from ksim.scheduler.framework.interface import Handle
from ksim.studies.rightsizing.advice import open_advice
from ksim.studies.study import Run
from tests.build import pod, pool, scenario

PINNED = Path(__file__).with_name("public_names.txt")
TABLES = "pods jobs workloads nodes node_load actions events metrics"
JOB_NUMBERS = (
    "submitted started priority gpus run_seconds attained estimate expected_remaining oracle_remaining"
)

# These have no attribute without an underscore but the documented ones.
WHOLLY_PUBLIC = {
    ksim.Simulation: "run do fork result env",
    ksim.Result: f"{TABLES} summary metric save open",
    ksim.Explanation: "pod time status node feasible scores message preemption excluded notes "
    "warnings to_dict",
    ksim.Sweep: "table measure runs failures cases varied warnings open",
    Run: "case values seed folder summary result error",
    ksim.Sizing: "value beyond evidence path greatest to_dict",
    ksim.Comparison: "table warnings",
    ksim.Check: "passed verdict findings accepted in_base trials seeds fixes assumed warnings to_dict",
    ksim.Advice: "to_dict save",
}
# ksim's own components use these too, and so they have more.
PARTLY_PUBLIC = {
    ksim.Scenario: "warnings",
    ksim.Plugin: "Args reads args random scheduler queue_key pre_enqueue pre_filter filter filter_nodes "
    "post_filter pre_score score score_nodes normalize_score reserve unreserve permit pre_bind bind "
    "post_bind",
    Handle: "now allow reject activate",
    ksim.PreemptionPolicy: "preempt",
    ksim.Reads: "NODE_LABELS NODE_LOAD OTHER_PODS ANYTHING",
    ksim.Rejection: "mask reason resolvable",
    ksim.Only: "names",
    ksim.Wait: "timeout",
    ksim.Delay: "seconds",
    ksim.Preemption: "node victims",
    ksim.Pod: "name namespace labels annotations priority requests created node_name work",
    Work: "submitted attempts preemptions members",
    ksim.NodeInfo: "name labels taints allocatable requested free pods",
    ksim.Nodes: "allocatable requested free label",
    ksim.ClusterView: "candidates nodes evictable fits stopped now age grace unsaved gpus "
    "disruptions_allowed oracle_remaining retry_in",
    ksim.JobPolicy: "schedule",
    ksim.JobCluster: "plan retry_in now allocatable nodes",
    ksim.Plan: "place place_each place_until_blocked fits fitting has reserve nodes",
    ksim.Job: f"name user pods requests nodes preemptions migrations {JOB_NUMBERS}",
    ksim.Jobs: f"sorted_by {JOB_NUMBERS}",
}


@pytest.fixture(scope="module")
def instances():
    small = ksim.load(scenario(nodePools=[pool()], expect=[{"metric": "pods.count", "min": 1}]), pod("web"))
    simulation = ksim.Simulation(small)
    result = simulation.result()
    sizing = ksim.size(small, vary={"nodePools.0.count": (1, 1)}, jobs=1)
    study = sizing.evidence
    others = (ksim.explain(small, "web"), study.runs[0], ksim.compare(result, result))
    others += (ksim.check(small, seeds=1, jobs=1), open_advice(PINNED.parent / "rightsizing/format_1"))
    return {type(instance): instance for instance in (simulation, result, sizing, study, *others)}


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [given.replace(annotation=given.empty) for given in parameters if given.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def python_names():
    for module in (ksim, ksim.figures):
        for name in module.__all__:
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            made_by_users = inspect.isfunction(value) or value is ksim.Simulation
            yield signature(full_name, value) if made_by_users else full_name
    for owner, names in (WHOLLY_PUBLIC | PARTLY_PUBLIC).items():
        for name in names.split():
            if callable(method := getattr(owner, name, None)) and not inspect.isclass(method):
                yield signature(f"{owner.__name__}.{name}", method)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        words = [
            param.opts[0] if param.opts[0].startswith("-") else param.metavar for param in command.params
        ]
        yield " ".join(["command", f"{name}:", *sorted(words)])


def fields(schema, definitions, path="Scenario"):
    """Go by where a field is written, so that the models may be renamed."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from fields(inner, definitions, path)
    if properties := schema.get("properties"):
        path = "distribution" if "lognormal" in properties else "curve" if "ramp" in properties else path
        yield " ".join(["fields", f"{path}:", *sorted(properties)])
        for name, inner in properties.items():
            yield from fields(inner, definitions, f"{path}.{name}")


def contents(result):
    for table in TABLES.split():
        yield " ".join(["columns", f"{table}:", *sorted(getattr(result, table).columns)])
    yield " ".join(["summary:", *sorted(result.summary)])


def public_names(result):
    schema = ScenarioSpec.model_json_schema()
    nodes = fields(NodeChoice.model_json_schema(), {}, "Scenario.events.nodes")
    return [*python_names(), *commands(), *fields(schema, schema["$defs"]), *nodes, *contents(result)]


def test_names_signatures_flags_fields_and_columns_are_the_pinned_ones(instances):
    assert set(public_names(instances[ksim.Result])) == set(PINNED.read_text(encoding="utf-8").splitlines())


@pytest.mark.parametrize("owner", WHOLLY_PUBLIC, ids=lambda owner: owner.__name__)
def test_a_class_shows_only_its_public_attributes(owner, instances):
    shown = {name for name in dir(instances[owner]) if not name.startswith("_")}
    assert shown == set(WHOLLY_PUBLIC[owner].split())


@pytest.mark.parametrize("owner", PARTLY_PUBLIC, ids=lambda owner: owner.__name__)
def test_a_class_keeps_its_documented_attributes(owner):
    known = {*dir(owner), *vars(owner), *inspect.get_annotations(owner)}
    assert set(PARTLY_PUBLIC[owner].split()) <= known


def test_the_page_of_commands_names_every_flag():
    page = (PINNED.parents[1] / "docs/commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"--\w+", " ".join(commands()))) <= set(re.findall(r"--\w+", page))


def test_the_docs_show_every_exported_name():
    pages = " ".join(page.read_text(encoding="utf-8") for page in (PINNED.parents[1] / "docs").glob("*.md"))
    assert [name for name in ksim.__all__ if not re.search(rf"(ksim\.|`){name}\b", pages)] == []
