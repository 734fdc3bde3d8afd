from pondera.runtime.executors import start_thread


def run_in_background(function, *args):
    return start_thread(function, *args)
