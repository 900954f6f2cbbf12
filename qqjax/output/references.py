"""The works that methods paragraphs cite. A report lists those that its own text names."""

import re
from importlib.resources import files


def cited(text: str) -> list[str]:
    """Return the entries of the works that a text cites, as "Canay (2011)" or "Canay, 2011"."""
    entries = (files("qqjax.output") / "references.txt").read_text("utf-8").splitlines()
    citations = (
        re.escape(entry[: entry.index(")")]).replace(r"\ \(", r",? \(?") for entry in entries
    )
    return [entry for entry, own in zip(entries, citations, strict=True) if re.search(own, text)]
