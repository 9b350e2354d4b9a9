"""`run` and `check` put this folder on PYTHONPATH, so every Python beneath them starts here."""

import importlib
import os
import sys


def _activate_with_torch() -> None:
    try:
        from wrapt import register_post_import_hook

        from xpu_compile_enable import _autoload
    except ImportError:  # a child process may be another Python, which lacks the plugin
        return

    # Each import of ours waits until it is asked for, and the hooks run in this order.
    register_post_import_hook(lambda torch: _autoload(), "torch")
    if "_XPU_COMPILE_ENABLE_SIMULATE" in os.environ:
        from xpu_compile_enable.testing import simulate_xpu

        register_post_import_hook(lambda torch: simulate_xpu(), "torch")
    if "_XPU_COMPILE_ENABLE_SEED" in os.environ:
        from xpu_compile_enable.launch.seeding import seed_this_process

        seed_this_process()
    if "_XPU_COMPILE_ENABLE_RECORD" in os.environ:
        from xpu_compile_enable.recording.script import record_this_process

        register_post_import_hook(lambda torch: record_this_process(), "torch")


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this_module = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)  # the import under way expects an entry


_activate_with_torch()
_run_the_hidden_sitecustomize()
