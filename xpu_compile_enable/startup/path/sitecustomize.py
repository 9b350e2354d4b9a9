"""`run`, `check` and `audit` put this folder on Python's path, so each process starts here."""

import importlib
import os
import sys


class _WarnOfTorch:
    """For another Python than ours. It may be a tool that never computes anything."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> None:
        if name == "torch":
            sys.meta_path = [finder for finder in sys.meta_path if finder is not cls]
            sys.stderr.write(
                f"xpu-compile-enable: the plugin is not installed for {sys.executable}, so this "
                "process gets no seed and no deterministic kernels from it.\n"
            )


def _join_the_run() -> None:
    try:
        from xpu_compile_enable.startup import join
    except ImportError:
        sys.meta_path.insert(0, _WarnOfTorch)
        return
    try:
        join()
    except Exception:  # Python would go on, and the program would seem to be seeded or watched
        sys.excepthook(*sys.exc_info())
        os._exit(2)


def _run_the_hidden_sitecustomize() -> None:
    this_module = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)  # the import under way expects an entry


sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_join_the_run()
_run_the_hidden_sitecustomize()
