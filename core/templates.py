"""Loads prompt templates from the `prompts` directory beside the module that uses them."""

from pathlib import Path

import jinja2


class TemplateLoader:
    def __init__(self, module_file: str) -> None:
        self.directory = Path(module_file).parent / "prompts"
        self._environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.directory),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )

    def render_template(self, template: str, /, **values: object) -> str:
        return self._environment.get_template(f"{template}.jinja").render(values).strip()

    def read_templates(self, pattern: str = "*") -> dict[str, str]:
        """Return the source of each template that matches `pattern`, for use in a stage's cache key."""
        return {path.name: path.read_text(encoding="utf-8") for path in sorted(self.directory.glob(pattern))}
