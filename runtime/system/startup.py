"""Loads a command's module, which can take seconds, so that Ctrl-C meanwhile is a clean stop."""

import gc
import importlib
import os
import signal


def launch(module: str) -> None:
    def stop(*_: object) -> None:
        # Not an exception: an extension module turns one into an ImportError, with pages of advice.
        os.write(2, b"Stopped.\n")
        os._exit(1)

    is_heard = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_heard:
        signal.signal(signal.SIGINT, stop)
    # What the imports make lasts as long as the process, so the collector need never search it for garbage.
    gc.disable()
    command = importlib.import_module(module).main
    gc.freeze()
    gc.enable()
    if is_heard:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    command()
