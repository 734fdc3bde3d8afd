"""The inference threads: fairness between calls, forks and interpreter shutdown."""

import contextvars
import itertools
import os
import subprocess
import sys
import textwrap
import threading

import pytest
from sentence_transformers import CrossEncoder

from background import run_in_background
from pondera.models.loading import DEFAULT_SCORER
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.runtime.executors import executors

TIMEOUT_SECONDS = 60
PRELUDE = """
import os, sys, threading

def run_in_background(function):
    from pondera.runtime.executors import start_thread
    return start_thread(function)

def select_text(exact=False, device="cpu"):
    from pondera import ContextSelector
    selector = ContextSelector(top_n=1, exact=exact, device=device)
    context = selector.select("ferry", ["Rye bread.", "A ferry."])
    assert not sys.modules.get("sentence_transformers"), "a fallback hid a failure"
    return context.passages[0].text
"""


def run_script(script, **environment):
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process.stdout


def test_background_work_sees_a_copy_of_the_context_and_reports_its_error():
    variable = contextvars.ContextVar("tenant")
    variable.set("caller")
    assert run_in_background(variable.get).result(TIMEOUT_SECONDS) == "caller"
    run_in_background(variable.set, "worker").result(TIMEOUT_SECONDS)
    assert variable.get() == "caller"
    assert isinstance(run_in_background(divmod, 1, 0).exception(TIMEOUT_SECONDS), ZeroDivisionError)


def test_a_call_uses_every_core_keeps_its_order_and_passes_on_errors():
    thread_count = executors.cores.thread_count
    barrier = threading.Barrier(thread_count)
    assert sorted(executors.map_on_cores(barrier.wait, [TIMEOUT_SECONDS] * thread_count)) == list(
        range(thread_count)
    )
    assert executors.map_on_cores(str, range(500)) == list(map(str, range(500)))
    assert executors.map_on_cores(str, []) == []
    for function, items in [(lambda n: 1 / n, [1, 0, 2]), (str, (1 / n for n in [1, 0, 2]))]:
        with pytest.raises(ZeroDivisionError):
            executors.map_on_cores(function, items)


def test_a_small_call_finishes_beside_an_endless_one():
    started, finished = threading.Event(), threading.Event()
    endless = itertools.takewhile(lambda _: not finished.is_set(), itertools.count())
    large = run_in_background(executors.map_on_cores, lambda _: started.set(), endless)
    try:
        assert started.wait(TIMEOUT_SECONDS)
        assert run_in_background(executors.map_on_cores, abs, [-1]).result(TIMEOUT_SECONDS) == [1]
    finally:
        finished.set()
    assert large.result(TIMEOUT_SECONDS)


@pytest.mark.models
def test_a_small_call_shares_the_torch_thread_with_a_large_one():
    started, queries = threading.Event(), []

    class RecordingCrossEncoder(CrossEncoder):
        def predict(self, pairs, **options):
            started.set()
            queries.extend(query for query, _ in pairs)
            return super().predict(pairs, **options)

    models = Models(RecordingCrossEncoder(DEFAULT_SCORER), "unused", "cpu", True)
    large = run_in_background(models.score, [ScoringRequest("large", ["A ferry."] * 400)])
    assert started.wait(TIMEOUT_SECONDS)
    models.score([ScoringRequest("small", ["A ferry."])])
    assert len(large.result(TIMEOUT_SECONDS)) == 400
    assert queries[-1] == "large"


@pytest.mark.parametrize("opening", ["import pondera", ""], ids=["imported", "not yet imported"])
@pytest.mark.models
def test_a_server_thread_works_after_the_main_thread_has_ended(opening):
    script = f"""
        {opening}
        def serve():
            threading.main_thread().join()
            print(run_in_background(select_text).result())
        threading.Thread(target=serve).start()
    """
    assert run_script(script) == "A ferry.\n"


@pytest.mark.models
def test_sentence_transformers_loads_after_the_main_thread_has_ended():
    script = """
        from pondera.models.loading import DEFAULT_SCORER
        from pondera.models.protocols import ScoringRequest
        from pondera.models.registry import Models
        def serve():
            threading.main_thread().join()
            # The fast runtime does not take this name for the CPU.
            models = Models(DEFAULT_SCORER, "unused", "cpu:0", True)
            scores = models.score([ScoringRequest("ferry", ["A ferry."])])
            print(len(scores), "torch" in sys.modules)
        threading.Thread(target=serve).start()
    """
    assert run_script(script) == "1 True\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("module", ["onnxruntime", "onnx"], ids=["importing", "building a graph"])
@pytest.mark.models
def test_a_fork_while_another_thread_first_loads(module, tmp_path):
    """The loading thread is held inside an import until the fork has begun."""
    script = f"""
        import signal
        import pondera  # first, so that the test's own fork hook runs before ours
        importing, forking = threading.Event(), threading.Event()
        def block_import(event, arguments):
            if event == "import" and arguments[0].startswith("{module}."):
                importing.set()
                forking.wait()
        sys.addaudithook(block_import)
        os.register_at_fork(before=forking.set)
        loading = run_in_background(select_text)
        importing.wait()
        if not (child := os.fork()):
            signal.alarm({TIMEOUT_SECONDS})
            print(select_text(), run_in_background(select_text).result(), flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1], loading.result())
    """
    environment = {"PONDERA_CACHE": tmp_path} if module == "onnx" else {}
    assert run_script(script, **environment) == "A ferry. A ferry.\n0 A ferry.\n"


@pytest.mark.models
def test_a_process_exits_cleanly_amid_model_work_and_exit_handlers_can_select():
    script = """
        import atexit
        atexit.register(lambda: print(select_text()))
        selected = threading.Event()
        def select_forever():
            while select_text():
                selected.set()
        run_in_background(select_forever)
        selected.wait()
    """
    assert run_script(script) == "A ferry.\n"


@pytest.mark.models
def test_a_gpu_driver_without_torch_means_the_cpu(tmp_path):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    script = """
        import logging
        logging.basicConfig(stream=sys.stdout, format="%(name)s %(message)s")
        absent = ["torch", "transformers", "sentence_transformers", "scipy"]
        sys.modules.update(dict.fromkeys(absent))
        print(select_text(device=None), select_text(exact=True, device=None))
    """
    log, selected = run_script(script, PATH=tmp_path).splitlines()
    assert log.startswith("pondera.models.loading Using the CPU")
    assert "pip install" in log
    assert selected == "A ferry. A ferry."
