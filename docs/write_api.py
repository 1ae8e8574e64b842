"""Write docs/api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastmeta

PAGE = Path(__file__).with_name("api.md")


def call_form(name: str, item: Any) -> str:
    """Write a signature without its annotations. Results are made by the library, so show none."""
    if not callable(item) or (inspect.isclass(item) and "Parameters\n" not in (item.__doc__ or "")):
        return name
    parameters = inspect.signature(item).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def entry(name: str, item: Any, level: int) -> Iterator[str]:
    summary, *sections = re.split(
        r"\n\n(?=[A-Z][\w ]+\n-{3,}\n)", inspect.getdoc(item) or "", maxsplit=1
    )
    yield f"{'#' * level} `{call_form(name, item)}`\n\n{summary}\n"
    yield from (f"```text\n{section}\n```\n" for section in sections)


def entries(module: Any, prefix: str = "") -> Iterator[str]:
    public = [(name, getattr(module, name)) for name in module.__all__]
    for name, item in sorted(public, key=lambda pair: (inspect.ismodule(pair[1]), pair[0].lower())):
        if inspect.ismodule(item):
            yield from entries(item, f"{name}.")
        elif callable(item):
            yield from entry(prefix + name, item, 2)
            for member, value in vars(item).items() if inspect.isclass(item) else ():
                own = isinstance(value, property) or inspect.isfunction(value)
                if own and not member.startswith("_") and not member.endswith("_request"):
                    yield from entry(f"{name}.{member}", value, 3)


def render() -> str:
    heading = "# API\n\n`make docs` writes this page from the docstrings.\n"
    return "\n".join([heading, *entries(fastmeta)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
