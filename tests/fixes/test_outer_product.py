"""torch's Triton kernel for `bmm`. The simulated XPU cannot build it, as if it had no compiler."""

import pytest
import torch


@pytest.mark.skipif(torch.__version__ < "2.16", reason="XPU has no such kernel")
def test_an_outer_product_runs_without_a_compiler(xpu, run_python):
    code = """
        import torch
        from torch._native import registry, triton_utils
        from torch._native.ops.bmm_outer_product import triton_impl

        import xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        simulate_xpu()
        triton_utils._try_initialize_driver = lambda: True  # Intel's needs no compiler for that
        triton_impl._register_for_dispatch_key("XPU")  # as a build for XPU does
        registry._register_all_overrides()
        column = torch.arange(3.0).view(1, 3, 1).to("xpu")
        for is_deterministic in (False, True):
            torch.use_deterministic_algorithms(is_deterministic)
            assert torch.bmm(column, column.mT).tolist() == [[[0, 0, 0], [0, 1, 2], [0, 2, 4]]]
        print("right with the plugin")
        xce.disable()
        torch.bmm(column, column.mT)
    """
    result = run_python(code, check=False)
    assert "right with the plugin" in result.stdout, result.stderr
    assert result.returncode and "triton" in result.stderr
