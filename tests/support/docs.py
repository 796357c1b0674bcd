"""Runs the Python examples of the documentation."""

import re

from .projects import ROOT


def run_doc_example(page, class_name):
    """Execute the code block of `page` that defines `class_name`, and return that class."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text())
    (code,) = (block for block in blocks if f"class {class_name}" in block)
    assert code.count("\n") < 20
    namespace = {"__name__": __name__}
    exec(code, namespace)
    return namespace[class_name]
