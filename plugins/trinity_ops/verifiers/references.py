"""Turn a task's stored answer into the text that is verified against and shown."""

import json
import re
from typing import Any

_LIST_OF_ONE = re.compile(r"""\[(["'])([^"']*)\1\]""")


def reference_text(stored: Any) -> str | None:
    """Return a stored answer as text. A list of one is that one, also where a CSV file holds it as text."""
    if stored is None:
        return None
    if isinstance(stored, list | tuple) and len(stored) == 1:
        return reference_text(stored[0])
    if isinstance(stored, dict | list | tuple):
        return json.dumps(stored, ensure_ascii=False, default=str)
    text = str(stored).strip()
    quoted = _LIST_OF_ONE.fullmatch(text)
    return quoted[2].replace("\\\\", "\\") if quoted else text
