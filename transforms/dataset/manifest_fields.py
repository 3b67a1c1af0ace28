"""The fields that every manifest has, so that no reader has to look before it takes one."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _ByName:
    """An object with any names, whose values all have one form."""

    form: Any


def _whole_numbers(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, int)


CHANGES = ("added", "removed", "relabelled", "renamed", "edited")

# A form is a type, a list of one form, an object of forms, `_ByName`, or a tuple of forms to choose from.
_NULL, _NUMBER = type(None), int | float
_FILE = {"bytes": int, "sha256": str}
_FIELDS = {
    "classes": [str],
    "multi_label": bool,
    "image": {"width": int | None, "height": int | None, "channels": int, "encoding": str},
    "normalize": (_NULL, {"mode": str, "offset": [_NUMBER], "scale": [_NUMBER]}),
    "counts": _whole_numbers("found", "written", "rejected", "duplicates_dropped", "ignored"),
    "rejected": _ByName(int),
    "ignored": _ByName(int),
    "duplicates": _whole_numbers("sets", "copies", "label_conflicts", "leaks"),
    "changes": (
        _NULL,
        {
            "since": str,
            **_whole_numbers(*CHANGES),
            "classes": _ByName({"before": int, "after": int, "shift": _NUMBER}),
        },
    ),
    "warnings": [str],
    "run": {"decoded": int, "reused": int, "id": str},
    "options": {
        "input": (str, [str]),
        "splits": str | None,
        "split_map": _ByName(str),
        "group_column": object,
        "seed": int,
        "hide_labels": [str],
        "stats_split": object,
        "shard_size": int,
    },
    "fingerprint": str,
    "splits": _ByName({"examples": int, "shards": [{"path": str, "examples": int, **_FILE}]}),
    "files": _ByName(_FILE),
    "checksum": str,
}
_OPTIONAL_FIELDS = {
    "features": [{"name": str, "type": str, "shape": [int | None], "encoding": str | None}],
    "extra_files": _ByName(_FILE),
    "embedding": {"dataset": str, "model": str, "model_sha256": str, "normalize": str},
    "audit": {
        "near_duplicates": _whole_numbers("sets", "images", "dropped", "leaks", "label_conflicts"),
        "flaws": _ByName(_whole_numbers("images", "dropped")),
    },
}
_OPTIONAL_OPTIONS = {"columns": _ByName(str), "target": [str], "drop": [str]}


def has_every_field(manifest: dict[str, Any]) -> bool:
    """Whether each field is there and has its type, at any depth. Fields that a later release adds are allowed."""
    return (
        _fits(manifest, _FIELDS)
        and _fit_if_given(manifest, _OPTIONAL_FIELDS)
        and _fit_if_given(manifest["options"], _OPTIONAL_OPTIONS)
    )


def _fit_if_given(fields: dict[str, Any], forms: dict[str, Any]) -> bool:
    return all(_fits(fields[name], form) for name, form in forms.items() if name in fields)


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, dict):
        return isinstance(value, dict) and all(name in value and _fits(value[name], form[name]) for name in form)
    if isinstance(form, _ByName):
        return isinstance(value, dict) and all(_fits(item, form.form) for item in value.values())
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, tuple):
        return any(_fits(value, choice) for choice in form)
    return isinstance(value, form)
