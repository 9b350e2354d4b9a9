"""Compiled code stays compiled, and is compared at its outputs."""

import pytest
import torch

from xpu_compile_enable.check.compare import compare


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    yield
    torch.compiler.reset()


def test_dynamo_compiles_once_and_nothing_of_the_recorder(difference_of):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def wave(values):
        return values.sin().cos()

    assert difference_of(lambda _: wave(torch.ones(3))) is None
    assert len(graphs) == 1


def test_an_operator_that_takes_functions_is_compared_at_its_outputs(record_of):
    def run(values):
        torch.cond(values.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (values,))

    assert list(record_of(run, torch.ones(2)).events("main"))[-1].operator == "cond"


@pytest.mark.slow
def test_an_inductor_graph_is_one_operator(device, record_of, difference_of):
    if device == "xpu" and not torch.xpu._is_compiled():
        pytest.skip("Inductor does not run on the simulated XPU")

    @torch.compile(fullgraph=True)
    def noisy(values, total):
        total += 1
        return torch.nn.functional.dropout(values.sin()) * 3

    def run(seed, start=1.0):
        torch.manual_seed(seed)
        values = torch.ones(64, device=device, requires_grad=True)
        total = torch.zeros(1)
        total.numpy()[0] = start
        noisy(values, total.to(device)).sum().backward()
        gradients.append(values.grad)

    gradients = []
    compiling, compiled = record_of(run, 0), record_of(run, 0)
    assert compare(compiling, compiled).difference is None
    events = list(compiled.events("main"))
    graphs = [event for event in events if event.operator == "torch.compile"]
    assert [bool(graph.site.backward) for graph in graphs] == [False, True]
    assert not any("sin" in event.operator for event in events)
    run(0)
    assert torch.equal(gradients[0], gradients[-1])

    difference = difference_of(run)
    assert (difference.cause, difference.event.operator) == ("random-state", "torch.compile")
    assert difference.event.site.file == __file__
    difference = difference_of(lambda start: run(0, start))  # only the changed input shows this
    assert difference.cause == "data"
    assert difference.event.operator == ("torch.compile" if device == "cpu" else "aten::_to_copy")


A_STEP = """
    import sys, torch

    device, how, factor = sys.argv[1:]
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.Adam(model.parameters(), capturable=how == "captured")
    batch = torch.ones(2, 4, device=device)

    def step():
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().sum().backward()
        optimizer.step()

    if how == "compiled":
        model.compile(backend="aot_eager")
        optimizer.step = torch.compile(optimizer.step, backend="aot_eager")
    for number in range(5):
        if number == 2 and how == "captured":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
            step = graph.replay
        if number == 3:
            batch *= float(factor)
        step()
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["compiled", "captured"])
def test_weights_counts_the_steps_of_a_compiled_optimizer_and_of_a_replay(how, gpu, check):
    if how == "captured" and gpu != "cuda":
        pytest.skip("needs --device cuda")
    check.write(A_STEP)
    command = ("train.py", gpu if gpu == "cuda" else "cpu", how)
    check("--weights", "--seed=0", "--save=saved", *command, "1", status=0)
    against = ("--weights", "--seed=0", "--against=saved", *command)
    report = check("--json", *against, "2", status=1)
    assert (report["steps"], report["difference"]["step"]) == (4, 3)
