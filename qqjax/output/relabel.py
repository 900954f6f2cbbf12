"""A result under other names for its variables, such as "Oil return (%)" for `wti_log_return`."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from qqjax.inputs.messages import listing, nearest

Labels = Mapping[str, str] | None
Subject = TypeVar("Subject")

# The fields, of any result or of its rows, that hold the names of variables.
_NAMES = {"y_name", "x_name", "focus", "terms", "names", "control_names", "moderator_names"}
_HOLDERS = {"sample", "regression", "fits"}


def relabelled(subject: Subject, labels: Labels) -> Subject:
    """Return a result, or a dict of results, with its variables and groups renamed."""
    if labels is None:
        return subject
    if not isinstance(labels, Mapping):
        raise TypeError(f"labels must be a dict from each name to its label, not {labels!r}.")
    seen: dict[str, None] = {}

    def rename(name: Any) -> Any:
        if isinstance(name, tuple):
            return tuple(map(rename, name))
        if not isinstance(name, str):
            return name
        seen[name] = None
        if name in labels:
            return str(labels[name])
        if name.endswith("^2"):
            return f"{rename(name[:-2])}^2"
        return ":".join(map(rename, name.split(":"))) if ":" in name else name

    def within(item: Any) -> Any:
        if is_dataclass(item) and not isinstance(item, type):
            own = {field.name: getattr(item, field.name) for field in fields(item) if field.init}
            changes = {name: rename(own[name]) for name in own if name in _NAMES}
            return replace(item, **changes, **{n: within(own[n]) for n in own if n in _HOLDERS})
        if not isinstance(item, Mapping):
            return item
        members = {rename(key): within(member) for key, member in item.items()}
        if len(members) < len(item):
            raise ValueError("labels gives two groups the same label.")
        return members

    renamed = within(subject)
    # One dict may serve all the figures of a paper, so only one that misses entirely is a slip.
    if labels and seen and not any(name in seen for name in labels):
        first = next(iter(labels))
        hint = nearest(first, seen) or f" Its names are {listing([*map(repr, seen)])}."
        raise ValueError(f"labels names {first!r}, which this result does not have.{hint}")
    return renamed


def labelled(names: Any, labels: Labels) -> Any:
    """Return a name, a list of names or None, as `relabelled` would call them."""
    if isinstance(names, list | tuple):
        return [labelled(name, labels) for name in names]
    return labels.get(names, names) if isinstance(labels, Mapping) else names
