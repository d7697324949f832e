import base64
import gzip
import re
from dataclasses import dataclass
from pathlib import Path

import ina_async as ina
from ina_async.html_report import write_report

API_KEY = "sk-private-4711"


@dataclass
class Provider:
    api_key: str = API_KEY


def decode_document(document):
    """Return `document` followed by the text of its gzipped blocks."""
    blocks = re.findall(r"H4sI[A-Za-z0-9+/=]+", document)
    return document + "".join(gzip.decompress(base64.b64decode(b)).decode() for b in blocks)


def test_report_has_the_labels_of_objects_only(monkeypatch):
    provider = Provider()
    space = {
        "provider": ina.Choice({"first": provider, "second": Provider()}, default=provider),
        "key": ina.Choice({"text": API_KEY, "table": {"key": API_KEY}}),
        "model": ina.Choice({"remote": {"client": Provider(), "depth": ina.Int(1, 3)}}),
        "x": ina.Float(0, 1, when={"provider": provider}),
    }
    search = ina.Search(space, strategy="adaptive")
    for outcome in (1, 2, ValueError("failed")):
        search.tell(search.ask(), outcome)
    search.ask()
    result = search.result()
    for cls in (ina.Result, ina.Trial):  # The report must not depend on their text.
        monkeypatch.setattr(cls, "__repr__", lambda self: API_KEY)
    write_report(result, "report.html")
    document = decode_document(Path("report.html").read_text(encoding="utf-8"))
    assert "param_literals" in document
    for text in (document, decode_document(result._repr_html_()), repr(result.plot())):
        assert "first" in text and API_KEY not in text
