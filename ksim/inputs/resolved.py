"""The resolved input of a run: merged, set and patched, and cut down to what the run reads."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from ksim.api.base import KubeObject
from ksim.api.kubernetes.pod import Pod, PodSpec
from ksim.api.scenario.loaded import Scenario
from ksim.api.scenario.spec import ScenarioSpec
from ksim.api.scenario.templates import Tree
from ksim.inputs.assembly import Assembly
from ksim.inputs.compose.objects import Loaded
from ksim.inputs.loader import collector_paused, load
from ksim.inputs.read import trees
from ksim.inputs.read.archives import is_gzipped
from ksim.inputs.recipe import digest_of, recipe_of
from ksim.inputs.redaction import Redactor
from ksim.inputs.traces import CONVERTERS

SCENARIO = "scenario.yaml"
OBJECTS = "objects.json"


@collector_paused()
def resolve(
    scenario: Scenario, seed: int | None = None, annotations: Collection[str] = ()
) -> dict[str, bytes]:
    """Return the files that give the same run, by their paths.

    `seed` is the run's, if not the Scenario's own. `annotations` are the keys that its plugins read.
    """
    recipe, redactor = recipe_of(scenario), Redactor(annotations)
    assembly = Assembly(recipe.layers, recipe.disk.copy())
    files = {OBJECTS: _as_list(_redacted_objects(assembly.loaded, redactor))}
    tree = assembly.scenario.tree | {"seed": scenario.spec.seed if seed is None else seed}
    left = [patch for patches in assembly.trace_patches.values() for patch in patches.saved(tree)]
    tree = trees.put(tree, ("patches",), left or None)
    if scenario.warnings:
        # Most are about what is cut, so a replay could not give them again.
        tree = trees.put(tree, ("metadata", "warnings"), list(scenario.warnings))
    for number, (field, content) in enumerate(assembly.data_files.saved().items(), 1):
        name = f"data/{number}-{field[0]}.{'gz' if is_gzipped(content) else 'csv'}"
        files[name] = content
        tree = trees.put(tree, field, name)
        if field[-2:] == ("trace", "file") and trees.get(tree, *field[:-1], "format") in CONVERTERS:
            tree = trees.put(tree, (*field[:-1], "format"), "csv")
    # Named, so that a replay fails if the file is lost.
    return files | {SCENARIO: _as_yaml(redactor.redact(ScenarioSpec, tree) | {"manifests": [OBJECTS]})}


def write_resolved(
    scenario: Scenario,
    folder: str | os.PathLike[str],
    *,
    seed: int | None = None,
    annotations: Collection[str] = (),
) -> None:
    write_files(resolve(scenario, seed, annotations), Path(folder))


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def redacted(scenario: Scenario, annotations: Collection[str] = ()) -> Scenario:
    """Return a Scenario that gives the same run and holds nothing else, to send to another machine."""
    with TemporaryDirectory(prefix="ksim-input-") as folder:
        write_resolved(scenario, folder, annotations=annotations)
        loaded = load(folder)
    # A message that gives a line should point into the run's own saved input.
    for path, source in recipe_of(loaded).disk.files.items():
        source.name = f"input/{path.name}"
    return replace(loaded, warnings=scenario.warnings, strict=scenario.strict)


def write_cut_again(files: Mapping[str, bytes], folder: Path) -> None:
    """Write an input that an earlier ksim saved, which kept more than a run reads."""
    if files:
        with TemporaryDirectory(prefix="ksim-input-") as scratch:
            write_files(files, Path(scratch))
            write_resolved(load(scratch), folder)


def fingerprint(scenario: Scenario, annotations: Collection[str] = ()) -> str:
    """Return a digest of what a result would save of the input, and so of nothing secret."""
    return digest_of(resolve(scenario, annotations=annotations).values())


def for_reading(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the text of a saved input. An earlier ksim saved more than is read, so it is cut again."""
    redactor = Redactor(numbered=False)
    texts = {}
    if SCENARIO in files:
        texts[SCENARIO] = _as_yaml(
            redactor.redact(ScenarioSpec, yaml.load(files[SCENARIO], yaml.CSafeLoader))
        )
    if OBJECTS in files:
        items = trees.items(json.loads(files[OBJECTS]), "items")
        texts[OBJECTS] = _as_list(redactor.redact(KubeObject, item) for _, item in items)
    return {name: text.decode() for name, text in texts.items()}


def _redacted_objects(loaded: Loaded, redactor: Redactor) -> Iterator[Tree]:
    """A dump's alike pods share one spec, which is cut once."""
    specs: dict[int, Tree] = {}
    for document, item in loaded:
        if type(item) is not Pod:
            yield redactor.redact(type(item), document.tree)
            continue
        given = document.tree["spec"]
        if id(item.spec) not in specs:
            specs[id(item.spec)] = redactor.redact(PodSpec, _without_token(given))
        spec = trees.put(specs[id(item.spec)], ("nodeName",), given.get("nodeName"))
        yield redactor.redact(Pod, document.tree | {"spec": None}) | {"spec": spec}


def _without_token(spec: Tree) -> Tree:
    """Each pod of a dump has a token volume with a name of its own, which would keep alike pods apart."""
    volumes = spec.get("volumes")
    return (
        spec | {"volumes": [volume for volume in volumes if "projected" not in volume]} if volumes else spec
    )


def _as_list(objects: Iterable[Tree]) -> bytes:
    items = ",".join(f"\n{json.dumps(tree)}" for tree in objects)
    return f'{{"apiVersion": "v1", "kind": "List", "items": [{items}\n]}}\n'.encode()


def _as_yaml(tree: object) -> bytes:
    return yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, encoding="utf-8")
