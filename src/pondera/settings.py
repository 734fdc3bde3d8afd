"""Tuned settings and their JSON file."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from pondera.methods.base import Method
from pondera.methods.confidence import Calibration
from pondera.methods.linked import LinkedInfoMax
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.support.atomic import write_atomically
from pondera.support.checks import check_type


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A method and a confidence calibration, with the models that they were fitted for.

    Args:
        method: the selection method.
        calibration: the confidence model.
        scorer: the scorer's name, or None for no scorer.
        embedder: the embedder's name.
        common_scale: whether the models' outputs are first mapped to the default models' scale.
    """

    method: Method = field(default_factory=LinkedInfoMax)
    calibration: Calibration = field(default_factory=Calibration)
    scorer: str | None = DEFAULT_SCORER
    embedder: str = DEFAULT_EMBEDDER
    common_scale: bool = True

    def __post_init__(self) -> None:
        check_type("method", self.method, Method, "a method such as InfoMax()")
        check_type("calibration", self.calibration, Calibration, "a Calibration")
        check_type("scorer", self.scorer, str | None, "a model's name")
        check_type("embedder", self.embedder, str, "a model's name")
        check_type("common_scale", self.common_scale, bool, "True or False")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file to `path` that every later release can load."""
        from pondera.stored.forms import dump_settings

        text = json.dumps(dump_settings(vars(self)), indent=1) + "\n"
        write_atomically(Path(path), text.encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Settings:
        """Read the file at `path`, which this or an earlier release saved."""
        from pondera.stored.forms import load_settings

        try:
            return Settings(**load_settings(json.loads(Path(path).read_bytes())))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{os.fspath(path)} is not a usable settings file: {error}") from error
