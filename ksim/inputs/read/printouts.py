"""What kubectl and Helm print between the objects."""

import re

from ksim.inputs.read.syntax import Malformed

_LOG_START = re.compile(r"==== START (logs for container \S+ of pod \S+ ====)")
_REMARK = re.compile(
    r"\n(?:Cluster info dumped to |Pulled: \S+\r?$|Digest: sha256:"
    r"|WARNING: Kubernetes config|\w+\.go:\d+: ).*",
    re.MULTILINE,
)
_HIDDEN = re.compile(r"\*(?<= \*)\*\*HIDDEN\*\*\*")
"""A support bundle puts this for an address, and YAML would take it for an alias."""
_FIRST_TEMPLATE = re.compile(r"---\r?\n# Source: ")
_OBJECT = re.compile(r"""^[\s{\[-]*["']?(?:apiVersion|kind)\b""", re.MULTILINE)
_RELEASE = re.compile(r"^(?:HOOKS|MANIFEST):", re.MULTILINE)
_NOTES = re.compile(r"^NOTES:\r?\n.*?(?=^---\r?\n(?:#|apiVersion:|kind:)|\Z)", re.MULTILINE | re.DOTALL)


def objects_only(text: str) -> str:
    """Blank all that is no object. Every line keeps its number."""
    text = _without_logs(text)
    # Asking first spares a large dump two copies.
    if _REMARK.match("\n" + text[:200]) or _REMARK.search(text):
        text = _REMARK.sub("\n", "\n" + text)[1:]
    text = _HIDDEN.sub("HIDDEN", text)
    if first := _FIRST_TEMPLATE.search(text):
        preamble, rest = text[: first.start()], text[first.start() :]
        if _RELEASE.search(preamble):  # From `helm install --dry-run` or `helm get all`.
            return _blank(preamble) + _NOTES.sub(lambda notes: _blank(notes[0]), rest)
        if not _OBJECT.search(preamble):
            return _blank(preamble) + rest
    return text


def _blank(text: str) -> str:
    return "\n" * text.count("\n")


def _without_logs(text: str) -> str:
    """`kubectl cluster-info dump` prints each container's log, which need not end with a line break."""
    parts, position = list[str](), 0
    for start in _LOG_START.finditer(text):
        if start.start() < position or text[start.start() - 1 : start.start()] not in "\n":
            continue
        last_line = f"==== END {start[1]}"
        if (end := text.find(last_line, start.end())) < 0:
            line = text.count("\n", 0, start.start()) + 1
            raise Malformed(line, "this log never ends, so the dump was cut short. Make it again.")
        parts += text[position : start.start()], _blank(text[start.start() : end])
        position = end + len(last_line)
    return "".join((*parts, text[position:]))
