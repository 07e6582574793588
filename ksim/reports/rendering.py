"""A page as one file that loads nothing."""

import base64
import hashlib
import io
import json
import re
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2
from plotly.offline import get_plotlyjs

from ksim.reports.layout import Page
from ksim.studies.display import templates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SCRIPTS = ("words.js", "tables.js", "charts.js", "stories.js", "timeline.js", "start.js")
_MOST_ROWS = 1000
_TEMPLATE_DIGEST = re.compile(r"-[0-9a-f]{10}b*\b")


def render(page: Page, *, hide_digests: bool = False) -> str:
    scripts = _scripts()
    environment = templates().overlay(loader=jinja2.PackageLoader("ksim.reports"))
    html = environment.get_template("report.html").render(
        page=page,
        details=[detail for detail in page.details if any(detail[2:]) or any(s.rows for s in detail.sheets)],
        most_rows=_MOST_ROWS,
        as_json=as_json,
        as_image=_as_image,
        allowed_scripts=" ".join(map(_allowance, scripts)),
    )
    if hide_digests:
        html = _TEMPLATE_DIGEST.sub("-…", html)
    # They come last, so that the findings show while the library is still being read.
    return html + "".join(f"<script>{script}</script>\n" for script in scripts) + "</body>\n</html>\n"


def as_json(data: object) -> str:
    """Nothing in it can end the element that it stands in."""
    return json.dumps(data, default=asdict, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


@cache
def _scripts() -> tuple[str, str]:
    folder = files("ksim.reports") / "templates"
    own = "".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    return get_plotlyjs(), f'"use strict";\n{own}'


def _allowance(script: str) -> str:
    """The browser runs only scripts whose digest the page's policy names."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _as_image(figure: "Figure") -> str:
    from ksim.figures.style import save

    image = io.BytesIO()
    save(figure, image, "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
