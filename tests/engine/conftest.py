import importlib
import sys
import types

import pytest

import xpu_compile_enable as xce
from xpu_compile_enable._core import log
from xpu_compile_enable._core.patch import Patch
from xpu_compile_enable._engine import ledger


@pytest.fixture
def toy(tmp_path, monkeypatch, request):
    """A module that is not imported yet, and a way to make toy patches the engine's only ones."""
    name = f"toy_{abs(hash(request.node.nodeid))}"  # the engine remembers each import
    (tmp_path / f"{name}.py").write_text("def answer():\n    return 'stock'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(log, "_given", set())

    def wrap_answer(module, settings, undo):
        undo.wrap(module, "answer", lambda stock: f"{settings.route} over {stock()}", copies=True)

    def use(*changes):
        plain = Patch("toy", "why", name, lambda *_: None, wrap_answer, "upstream", "never")
        patches = [plain._replace(**change) for change in changes or [{}]]
        monkeypatch.setattr(ledger, "PATCHES", patches)
        monkeypatch.setattr(ledger, "PATCH_NAMES", [patch.name for patch in patches])

    use()
    monkeypatch.setattr(ledger, "_explicit", None)
    monkeypatch.setattr(ledger, "_automatic", ledger._automatic)
    yield types.SimpleNamespace(
        use=use,
        wrap_answer=wrap_answer,
        load=lambda: importlib.import_module(name),
        states=lambda: [patch.state for patch in xce.status()],
    )
    xce.disable()
    sys.modules.pop(name, None)
