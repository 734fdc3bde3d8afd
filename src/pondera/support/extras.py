"""Import modules that only an optional extra installs."""

import shlex
from importlib import import_module, metadata
from typing import Any

from packaging.requirements import Requirement


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise an `ImportError` with the command that installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{error.name} is not installed. It is part of pondera's {extra!r} extra; run: "
            f"{build_install_command(extra)}"
        ) from error


def build_install_command(extra: str) -> str:
    """A command that names the extra's own requirements.

    pondera is not on PyPI, so `pip install 'pondera[extra]'` could fetch an unrelated package.
    """
    specifications = []
    for requirement in map(Requirement, metadata.requires("pondera") or ()):
        if requirement.marker and requirement.marker.evaluate({"extra": extra}):
            requirement.marker = None
            specifications.append(str(requirement))
    return shlex.join(["pip", "install", *specifications])
