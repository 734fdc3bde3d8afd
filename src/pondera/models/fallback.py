"""Run a model on an automatically selected GPU, and on the CPU after the GPU's first failure."""

import logging
from collections.abc import Callable, Sequence

from pondera.models.inference import LocalModel
from pondera.models.protocols import Role, Score, ScoringRequest
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats

_log = logging.getLogger(__name__)

# torch raises RuntimeError for a full or faulty device, and the engines raise FloatingPointError on
# overflow. Other errors would also occur on the CPU.
_DEVICE_ERRORS = (RuntimeError, MemoryError, FloatingPointError)


class GpuFallbackModel:
    """A `LocalModel` proxy. `load_on_gpu` and `load_on_cpu` load the model on each device."""

    is_pointwise = True

    def __init__(
        self,
        name: str,
        load_on_gpu: Callable[[], LocalModel],
        load_on_cpu: Callable[[], LocalModel],
    ) -> None:
        self._name, self._load_on_cpu, self._has_fallen_back = name, load_on_cpu, False
        try:
            self._model = load_on_gpu()
        except Exception as error:
            self._fall_back(error)

    def score(self, requests: Sequence[ScoringRequest]) -> list[Score]:
        """Return a score for each text of each request."""
        return self._call(lambda model: model.score(requests))

    def embed_windows(self, texts: Sequence[str], role: Role) -> list[Floats]:
        """Return one vector per window for each text."""
        return self._call(lambda model: model.embed_windows(texts, role))

    def warm_up(self) -> None:
        """Perform the one-time work that would delay a later call."""
        self._call(LocalModel.warm_up)

    def _call[Result](self, function: Callable[[LocalModel], Result]) -> Result:
        if not self._has_fallen_back:
            try:
                return function(self._model)
            except _DEVICE_ERRORS as error:
                with executors.lock_model(self):  # Concurrent failures share one load.
                    if not self._has_fallen_back:
                        self._fall_back(error)
        return function(self._model)

    def _fall_back(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        _log.warning("%s runs on the CPU, as it failed on the GPU (%s).", self._name, cause)
        self._model = self._load_on_cpu()
        self._has_fallen_back = True
