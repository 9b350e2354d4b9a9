"""`run` puts this folder on PYTHONPATH, so that every Python beneath it starts with this file."""

import importlib
import os
import sys


def _activate_with_torch() -> None:
    try:
        from wrapt import register_post_import_hook

        from xpu_compile_enable import _autoload
    except ImportError:  # a child process may be another Python, which lacks the plugin
        return
    register_post_import_hook(lambda torch: _autoload(), "torch")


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
