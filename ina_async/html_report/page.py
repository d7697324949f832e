"""Bundles the scripts, plotly.js and a run's data into one HTML document."""

import base64
import functools
import gzip
import html
import json
import os
from dataclasses import dataclass
from pathlib import Path
from string import Template

import ina_async as ina
from ina_async.extras import require_extra

from . import report_data

STATIC_DIRECTORY = Path(__file__).with_name("static")
#: Concatenated into one module. Each script uses only the scripts before it.
SCRIPT_NAMES = ("common.js", "scales.js", "charts.js", "table.js", "page.js")
#: The fastest level. Higher levels take several times as long, and save about 10%.
GZIP_LEVEL = 1
IFRAME_HEIGHT = 720
#: An untrusted notebook removes the iframe, and shows only the line of text above it.
UNTRUSTED_NOTEBOOK_HINT = "if no charts follow, trust this notebook"


def write_report(result: ina.Result, path: str | os.PathLike[str]) -> None:
    """Write the report of `result` to `path`, as one HTML file that works offline."""
    document = _render_result(result)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(document.encode())


@dataclass(frozen=True, repr=False)
class Plot:
    """The report of a result. A notebook displays it when it is a cell's last value."""

    result: ina.Result

    def __post_init__(self) -> None:
        require_extra("report")

    def __repr__(self) -> str:
        return _format_headline(self.result)

    def _repr_html_(self) -> str:
        # The sandboxed iframe isolates the report's CSS, and denies its scripts kernel access.
        return (
            f"<small>{_escape_html(repr(self))} ({UNTRUSTED_NOTEBOOK_HINT})</small>"
            f'<iframe title="ina_async report" sandbox="allow-scripts" width="100%" '
            f'height="{IFRAME_HEIGHT}" style="border: 0" '
            f'srcdoc="{html.escape(_render_result(self.result))}"></iframe>'
        )


def render_document(data: report_data.JsonObject | None, noscript_text: str = "") -> str:
    """Return the HTML document. If `data` is None, the document polls its server for the data."""
    return Template(_read_static_file("template.html")).substitute(
        style=_read_static_file("style.css"),
        script="\n".join(map(_read_static_file, SCRIPT_NAMES)),
        library=_compress_plotly_js(),
        data=_compress_to_base64(json.dumps(data, separators=(",", ":"), allow_nan=False)),
        noscript_text=_escape_html(noscript_text),
    )


def _render_result(result: ina.Result) -> str:
    require_extra("report")
    data = {
        "summary": report_data.build_summary(result, report_data.compute_importances(result)),
        "trials": report_data.build_rows(result),
    }
    return render_document(data, _format_headline(result))


def _format_headline(result: ina.Result) -> str:
    """Return one line for readers without scripts. It has labels, since objects may be secret."""
    headline = f"Run {result.run_id}: {len(result.trials)} trials"
    if best := result.best:
        scores = ", ".join(f"{name}={score:.6g}" for name, score in best.scores.items())
        headline += f"; the best is trial {best.number}, with {scores} at {best.plain_params}"
    return headline


def _escape_html(text: str) -> str:
    return html.escape(text.encode(errors="backslashreplace").decode())


def _read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


@functools.cache
def _compress_plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return _compress_to_base64(get_plotlyjs())


def _compress_to_base64(text: str) -> str:
    """Return `text` gzipped to about a third of its size. Base64 rules out HTML injection."""
    return base64.b64encode(gzip.compress(text.encode(), GZIP_LEVEL, mtime=0)).decode()
