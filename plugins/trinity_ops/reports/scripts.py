"""The only scripts that a page may run. The content security policy names each by its digest."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path


@dataclass(frozen=True)
class Script:
    text: str

    @cached_property
    def integrity(self) -> str:
        return f"sha256-{base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()}"


@cache
def own(name: str) -> Script:
    return Script((Path(__file__).parent / "static" / f"{name}.js").read_text(encoding="utf-8"))


@cache
def bokeh() -> Script:
    """Return BokehJS with its plotting API. Bokeh's Python side is slow to import, and is not used."""
    folder = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    files = (folder / "bokeh.min.js", folder / "bokeh-api.min.js")
    return Script("\n".join(file.read_text(encoding="utf-8") for file in files))


@cache
def security_policy() -> str:
    digests = " ".join(f"'{script.integrity}'" for script in (own("page"), own("curves"), bokeh()))
    return (
        f"default-src 'none'; script-src {digests}; style-src 'unsafe-inline'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'"
    )
