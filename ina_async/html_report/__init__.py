"""The interactive HTML report: as a file, served live, or in a notebook. Needs the `report` extra.

`report_data` converts a `Result` to JSON data, which the scripts in `static/` render. `page`
bundles both into one HTML document. `live` serves that document and incremental updates to it.
"""

from .page import write_report

__all__ = ["write_report"]
