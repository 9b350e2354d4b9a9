"""Compiles many samples as one graph, and shows what the compiler made of it."""

import torch
from support.catalog import SAMPLES, has_trait, stock_calls, takes_cudnn
from support.comparing import assert_close
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils._pytree import tree_leaves

from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.ops.family import Trait
from xpu_compile_enable.ops.samples import uniform

# Inductor takes a minute to generate code for these samples. Others have the same operators.
_SLOW = ("grid_sample bicubic", "pad reflect 3-D")
TRACEABLE = [
    (family, sample)
    for family, sample in SAMPLES
    if sample.name not in _SLOW and not has_trait(family, sample, Trait.UNTRACEABLE)
]
_CALLED = {
    row.name
    for family in FAMILIES
    for row in family.operators
    if not row.compiled.leave_to_inductor
}


def kept_whole(family, sample, device):
    """The operators that our code must serve when this sample is compiled. Turns the plugin off."""
    for row, form, args, kwargs in stock_calls(family, sample):
        inputs = dict(zip(form.names, form.inputs(args, kwargs)))
        wanted = row.devices([device]) and (not row.only_if or row.only_if(inputs))
        wanted = wanted and not (row.only_for_speed and device != "cuda")  # they need Triton
        if wanted and not row.compiled.leave_to_inductor and not takes_cudnn(sample, device):
            yield row.name


class _CheckingStrides(torch.fx.Interpreter):
    """Notes the operators whose real strides differ from the traced ones, which Inductor trusts."""

    def __init__(self, graph, wrong):
        super().__init__(graph)
        self.wrong = wrong

    def run_node(self, node):
        result = super().run_node(node)
        name = node.target.name() if isinstance(node.target, torch._ops.OpOverload) else ""
        if name in _CALLED or name.startswith("_xpu_compile_enable"):
            for real, traced in zip(tree_leaves(result), tree_leaves(node.meta["val"])):
                if torch.is_tensor(real) and torch.is_tensor(traced):
                    axes = zip(real.shape, real.stride(), traced.stride())
                    if not all(n < 2 or a == b for n, a, b in axes if isinstance(b, int)):
                        self.wrong.add(name)
        return result


class Traced:
    """A backend that traces as Inductor does, and then runs the graphs without generating code."""

    def __init__(self, decompose=True):
        self.decompose, self.operators, self.compilations = decompose, set(), 0
        self.wrong_strides = set()

    def __call__(self, graph, inputs):
        from torch._inductor.decomposition import select_decomp_table

        self.compilations += 1
        table = select_decomp_table() if self.decompose else None
        options = dict(decompositions=table, partition_fn=min_cut_rematerialization_partition)
        return aot_autograd(fw_compiler=self._note, **options)(graph, inputs)

    def _note(self, graph, inputs):
        self.operators |= {str(n.target) for n in graph.graph.nodes if n.op == "call_function"}
        return make_boxed_func(_CheckingStrides(graph, self.wrong_strides).run)

    def named(self, word):
        return {name for name in self.operators if word in name}


def together(samples):
    """A function that calls every sample. It takes a list with each sample's list of inputs."""
    functions = [sample.function for sample in samples]
    return lambda inputs: [function(*each) for function, each in zip(functions, inputs)]


def placed(samples, device, dtype=torch.float32, channels_last=False):
    def laid_out(tensor):
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
        if not (channels_last and layout):
            return tensor
        return tensor.detach().contiguous(memory_format=layout).requires_grad_(tensor.requires_grad)

    return [list(map(laid_out, sample.placed(device, dtype))) for sample in samples]


def forward_and_backward(function, inputs):
    """For each sample, its output and then its gradients."""
    outputs = function(inputs)
    learned = [output for output in outputs if output.requires_grad]
    torch.autograd.backward(learned, [uniform(*o.shape, seed=99).to(o) for o in learned])
    return [
        [output.detach(), *(tensor.grad for tensor in each if tensor.requires_grad)]
        for output, each in zip(outputs, inputs)
    ]


def assert_match_stock(samples, results):
    """Compare with the stock CPU kernels in float64. Determinism must be off."""
    for sample, actual in zip(samples, results):
        for ours, stock in zip(actual, sample.run("cpu", torch.float64)):
            try:
                assert_close(ours, stock.cpu())
            except AssertionError as error:
                raise AssertionError(f"{sample.name}: {error}") from None
