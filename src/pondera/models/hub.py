"""Locate a model's files: in a local directory, in the hub cache, or on the hub.

Other libraries download only the files that they need into the same cache. A snapshot therefore
counts as complete only after it has been compared with the hub's file listing, which is stored as a
manifest.
"""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pondera.models.files import (
    GRAPHS,
    TOKENIZERS,
    WEIGHTS,
    ModelFiles,
    filter_settings,
    filter_weights,
    find_graph,
)
from pondera.models.http_errors import call_with_retries
from pondera.models.modules import CLASSIFIER_SUFFIX, read_class_name
from pondera.models.names import parse_model_name
from pondera.models.protocols import Kind
from pondera.runtime.caches import compute_digest, get_cache_directory
from pondera.support.atomic import write_atomically

_log = logging.getLogger(__name__)

_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_OWNERS = {"scorer": "cross-encoder", "embedder": "sentence-transformers"}
# The file patterns of each module type. A module needs one file from each group.
_MODULE_FILES: dict[str, list[tuple[str, ...]]] = {
    "Transformer": [("config.json", "adapter_config.json"), TOKENIZERS, WEIGHTS + GRAPHS],
    "StaticEmbedding": [TOKENIZERS, WEIGHTS],
    "Dense": [("config.json",), WEIGHTS],
    "LayerNorm": [("config.json",), WEIGHTS],
    "Normalize": [],
}
# Timeout for the hub's file listing, including retries. After it, the files on disk are used.
_HUB_TIMEOUT_SECONDS = 10
# The hub's statuses for a model that does not exist or is not accessible.
_NOT_FOUND_STATUSES = (401, 403, 404)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class _Source(NamedTuple):
    """A repository revision, and the cache directory that holds it or will hold it."""

    cache: Path
    repository: str
    revision: str | None


# The snapshots that this process has resolved, with their files, so that it asks the hub once.
_resolved_snapshots: dict[tuple[_Source, ...], tuple[ModelFiles, list[str]]] = {}


def find_files(name: str, kind: Kind, pins: Mapping[str, str]) -> ModelFiles:
    """Locate a model's files, and download them if necessary.

    Args:
        name: a directory or hub name, in the format of `parse_model_name`.
        kind: determines the default owner of a name without one.
        pins: the default revision of each pinned repository.
    """
    location, prompts = parse_model_name(name, kind)
    if Path(location).is_dir():
        return ModelFiles(Path(location).resolve().name, Path(location).absolute(), prompts=prompts)
    repository_name, _, revision = location.partition("@")
    if not _REPOSITORY.fullmatch(repository_name):
        raise FileNotFoundError("it is neither a directory nor the name of a hub model")
    # As in sentence-transformers, a name without an owner is first tried with the default owner.
    repositories = (
        [repository_name]
        if "/" in repository_name
        else [f"{_OWNERS[kind]}/{repository_name}", repository_name]
    )
    sources = tuple(
        _Source(cache, repository, revision or pins.get(repository))
        for repository in repositories
        for cache in _list_caches()
    )
    for source in sources:
        if (files := _find_snapshot(source)) and _is_complete(files, kind, pins):
            return replace(files, may_lack_modules=False, prompts=prompts)
    if sources not in _resolved_snapshots or not _has_files(*_resolved_snapshots[sources]):
        files = _download_or_use_cached(sources)
        if files.may_lack_modules and not read_class_name(files).endswith(CLASSIFIER_SUFFIX):
            # Not cached: the next attempt asks the hub again.
            return replace(files, prompts=prompts)
        _resolved_snapshots[sources] = files, files.list_files()
    return replace(_resolved_snapshots[sources][0], prompts=prompts)


def fetch_weights(files: ModelFiles) -> None:
    """Download the torch weights, which were skipped if the bundled ONNX file was to run."""
    if files.commit is None or any(any(files.directory.glob(name)) for name in WEIGHTS):
        return
    if files.find_bundled_graph() is not None:
        cache = next(path for path in _list_caches() if files.directory.is_relative_to(path))
        source = _Source(cache, files.name, files.commit)
        _download_files(source, filter_weights(_list_remote_files(source)))


def _list_caches() -> list[Path]:
    """Return the cache directories. Downloads go to the first."""
    from huggingface_hub import constants

    caches = [os.environ.get("SENTENCE_TRANSFORMERS_HOME"), constants.HF_HUB_CACHE]
    return [Path(cache).expanduser().resolve() for cache in caches if cache]


def _find_snapshot(source: _Source) -> ModelFiles | None:
    """Return the cached snapshot of exactly this revision, if it has enough files to run.

    This reads the cache's documented layout, because `try_to_load_from_cache` cannot be imported
    after the main thread has ended, as it has in some servers.
    """
    repository_directory = source.cache / f"models--{source.repository.replace('/', '--')}"
    reference = repository_directory / "refs" / (source.revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else reference.name
    directory, absent_files_directory = (
        repository_directory / "snapshots" / commit,
        repository_directory / ".no_exist" / commit,
    )
    is_unknown = not any(
        (path / "modules.json").exists() for path in (directory, absent_files_directory)
    )
    files = ModelFiles(source.repository, directory, commit, may_lack_modules=is_unknown)
    return files if _can_run(files) else None


def _can_run(files: ModelFiles) -> bool:
    """Return whether a snapshot has every module's files. A download may have been interrupted."""
    for module in files.read_json("modules.json") or [{"type": "Transformer", "path": ""}]:
        for patterns in _MODULE_FILES.get(module["type"].rpartition(".")[2], [("*",)]):
            if not any(
                any((files.directory / module["path"]).glob(pattern)) for pattern in patterns
            ):
                return False
    if files.find_bundled_graph() is not None:
        return True
    return all(shard.is_file() for shard in files.list_safetensors())


def _is_complete(files: ModelFiles, kind: Kind, pins: Mapping[str, str]) -> bool:
    if pins.get(files.name) == files.commit:
        # Among the default models, only the embedders have modules.json.
        return kind == "scorer" or not files.may_lack_modules
    try:
        return _has_files(files, json.loads(_get_manifest_path(files).read_bytes()))
    except OSError, ValueError:
        return False


def _has_files(files: ModelFiles, names: list[str]) -> bool:
    return all((files.directory / name).is_file() for name in names)


def _get_manifest_path(files: ModelFiles) -> Path:
    """Return the path of the manifest that lists this revision's required files."""
    return (
        get_cache_directory()
        / "listings"
        / f"{compute_digest(files.compute_identity()).hex()}.json"
    )


def _download_or_use_cached(sources: tuple[_Source, ...]) -> ModelFiles:
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        for source in sources:
            if files := _find_snapshot(
                source
            ):  # Complete the snapshot without changing its revision.
                return _download(source._replace(revision=files.commit))
        return _download_first([source for source in sources if source.cache == sources[0].cache])
    except Exception as error:
        if (files := next(_find_runnable_snapshots(sources), None)) is None:
            raise
        level = logging.INFO if isinstance(error, OfflineModeIsEnabled) else logging.WARNING
        cause, identity = type(error).__name__, files.compute_identity()
        _log.log(level, "The hub failed (%s): using the files of %s on disk.", cause, identity)
        return files


def _find_runnable_snapshots(sources: tuple[_Source, ...]) -> Iterator[ModelFiles]:
    """Yield runnable snapshots of the revision or, if none is specified, of any, newest first."""
    from huggingface_hub import scan_cache_dir

    yield from filter(None, map(_find_snapshot, sources))
    for source in sources:
        if source.revision is None and source.cache.is_dir():
            repositories = scan_cache_dir(source.cache).repos
            revisions = [
                revision
                for repository in repositories
                if repository.repo_id == source.repository
                for revision in repository.revisions
            ]
            for revision in sorted(revisions, key=lambda revision: -revision.last_modified):
                if files := _find_snapshot(source._replace(revision=revision.commit_hash)):
                    yield files


def _download_first(sources: list[_Source]) -> ModelFiles:
    from huggingface_hub.errors import HfHubHTTPError

    for source in sources[:-1]:
        try:
            return _download(source)
        except HfHubHTTPError as error:
            # Only "not found" tries the next name: a transient error must not change the model.
            if error.response.status_code not in _NOT_FOUND_STATUSES:
                raise
    return _download(sources[-1])


def _download(source: _Source) -> ModelFiles:
    """Download the settings, then one copy of the weights: the ONNX file if that will run."""
    remote_files = _list_remote_files(source)
    if not (settings := filter_settings(remote_files)):
        raise FileNotFoundError("the repository contains no model files")
    directory = _download_files(source, settings[:1])[0].parents[settings[0].count("/")]
    files = ModelFiles(source.repository, directory, directory.name)
    source = source._replace(revision=files.commit)  # The branch may move during the download.
    _download_files(source, settings[1:])
    if graph := find_graph(remote_files, files.read_json("config.json")):
        _download_files(source, [graph])
        weights = files.list_graph_files()
    else:
        weights = filter_weights(remote_files)
    _download_files(source, weights)
    with suppress(OSError):  # Without a manifest, the next process asks the hub again.
        _get_manifest_path(files).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(_get_manifest_path(files), json.dumps([*settings, *weights]).encode())
    return files


def _list_remote_files(source: _Source) -> list[str]:
    from huggingface_hub import model_info

    end_time = time.monotonic() + _HUB_TIMEOUT_SECONDS

    def request_info() -> Any:
        if (remaining_seconds := end_time - time.monotonic()) <= 0:
            raise TimeoutError(
                f"the hub did not list the files within {_HUB_TIMEOUT_SECONDS} seconds"
            )
        return model_info(source.repository, revision=source.revision, timeout=remaining_seconds)

    info = call_with_retries(request_info, _TRANSIENT_STATUSES)
    return [sibling.rfilename for sibling in info.siblings or []]


def _download_files(source: _Source, names: list[str]) -> list[Path]:
    """Download file by file: `snapshot_download` has no timeout, and needs the main thread."""
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    # Disable the progress bar per download, unless HF_HUB_DISABLE_PROGRESS_BARS=0 requests it.
    is_bar_requested = constants.HF_HUB_DISABLE_PROGRESS_BARS is False
    bar_class: Any = None if is_bar_requested else partial(tqdm, disable=True)
    options = {"revision": source.revision, "cache_dir": source.cache, "tqdm_class": bar_class}
    return [Path(hf_hub_download(source.repository, name, **options)) for name in names]
