"""Noticing a night that leaves out an option by which the last version was divided, labelled or audited."""

import shlex
from collections.abc import Mapping
from typing import Any

from transforms.config.build import NONE, BuildConfig
from transforms.core import values
from transforms.errors import InputError

# The options that decide the splits or the classes, each with the value that says that going without it is meant.
WITHOUT = {"splits": NONE, "split_map": NONE, "group_column": NONE, "seed": "0", "class_map": NONE}


def refuse_forgotten(config: BuildConfig, version: str, options: Mapping[str, Any]) -> None:
    """Fails if the `options` of the last `version` have one that `config` does not give at all."""
    if forgotten := [name for name in WITHOUT if options.get(name) and not is_given(config, name)]:
        before = " ".join(_flag(name, options[name]) for name in forgotten)
        without = " ".join(_flag(name, WITHOUT[name]) for name in forgotten)
        what, whole = ("class", "classes") if forgotten == ["class_map"] else ("split", "splits")
        raise InputError(
            f"This run leaves out what the last version, {version}, was built with, so images could change {what}. "
            f"Nothing was changed.\n  To keep the {whole}, add: {before}\n  If it is meant, add: {without}"
        )


def forgotten_audit(config: BuildConfig, version: str, options: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns a warning if the last `version` was audited or had --drop, and `config` leaves that out.

    It is no error, because no image changes its split or its class.
    """
    losses = []
    if options.get("drop") and not config.drop:
        losses.append("the images that it dropped are back")
    if options.get("audit") and not config.auditing:
        losses.append("near duplicates are no longer found, nor kept in one split")
    if not losses:
        return ()
    flag = f"--drop {','.join(options['drop'])}" if options.get("drop") else "--audit"
    return (f"This run leaves out {flag}, which {version} was built with, so {', and '.join(losses)}.",)


def is_given(config: BuildConfig, name: str) -> bool:
    return config.gives(name) or (name == "splits" and config.gives("folds"))


def _flag(name: str, value: object) -> str:
    folds = str(value).count(",") + 1
    if name == "splits" and folds > 1 and value == ",".join(map(str, values.folds(folds))):
        return f"--folds {folds}"  # the recorded shares are rounded, and may not add up to 1
    text = ",".join(f"{old}={new}" for old, new in value.items()) if isinstance(value, dict) else str(value)
    return f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
