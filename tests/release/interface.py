"""List the public names, and how each is called."""

import dataclasses
import inspect
import re


def describe(module, prefix=""):
    """Map each dotted name to its parameters as (name, kind, default), or to None."""
    found = {}
    for name in module.__all__:
        item, label = getattr(module, name), prefix + name
        if inspect.ismodule(item):
            found |= describe(item, f"{label}.")
        elif inspect.isclass(item):
            found |= _describe_class(item, label)
        else:
            found[label] = _parameters(item) if callable(item) else None
    return found


def _describe_class(cls, label):
    # Results are made by the library, so only a documented constructor is public.
    found = {label: _parameters(cls) if "Parameters\n" in cls.__doc__ else None}
    if issubclass(cls, BaseException):
        found[label] = [[base.__name__, "base", None] for base in cls.__bases__]
    attributes = re.findall(r"^(\w[\w, ]*?)(?: : |$)", _attributes_section(cls), re.MULTILINE)
    names = [name for line in attributes for name in line.split(", ")]
    names += (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    for base in cls.__mro__:
        names += vars(base) if base.__module__.startswith("fastmeta") else []
    for name in names:
        if not name.startswith("_") and not name.endswith("_request"):
            member = inspect.getattr_static(cls, name, None)
            found[f"{label}.{name}"] = _parameters(member) if inspect.isfunction(member) else None
    return found


def _attributes_section(cls):
    return inspect.cleandoc(cls.__doc__).partition("Attributes\n----------\n")[2].split("\n\n")[0]


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def breaks(released, current):
    """List the ways in which a program written for ``released`` could fail on ``current``."""
    found = [f"{name} is gone" for name in released if name not in current]
    for name, old in released.items():
        if old is not None and name in current:
            new = current[name] or []
            by_position = [p for p in old if p[1].startswith("POSITIONAL")]
            if [p[0] for p in new[: len(by_position)]] != [p[0] for p in by_position]:
                found.append(f"{name} takes other arguments by position")
            found += [f"{name} changed {p[0]}" for p in old if not _still_takes(p, new)]
            found += [
                f"{name} needs {p[0]}"
                for p in new
                if p[2] is None and p[1] != "base" and p[0] not in [q[0] for q in old]
            ]
    return found


def _still_takes(old, parameters):
    name, kind, default = old
    return any(p[:2] == [name, kind] and default in (None, p[2]) for p in parameters)
