"""What to do about a difference."""

from __future__ import annotations

import shlex

from ..records import events
from ..records.events import Event
from ..records.record import Record
from ..wording import place, short
from . import changes
from .findings import Comparison, Difference, Source
from .wording import AGAINST_SAVED, TWO_CALLS, Wording

_HOW_TO_SEED = {
    "albumentations": "Give it a seed, as in A.Compose(..., seed=0)",
    "gymnasium": "Give it a seed, as in env.reset(seed=0) and env.action_space.seed(0)",
    "numpy": "Give it a seed, as in numpy.random.default_rng(0)",
    "random": "Give it a seed, as in random.Random(0)",
    "torch": "Give it a fixed seed with manual_seed(0)",
}
_HOW_TO_RESTORE = {
    "optimizer": "the optimizer's state_dict",
    "learning-rate": "the scheduler's state_dict",
    "loss-scale": "the GradScaler's state_dict",
    "random-state": "the random states of torch, the device, Python and NumPy",
}


def advice(comparison: Comparison, wording: Wording) -> str:
    difference, source = comparison.difference, comparison.source
    assert difference is not None
    if changes.on_purpose(comparison):
        return (
            "Other devices and compiled code round differently, so equal bits cannot be expected. "
            "`xpu-compile-enable compare` says whether the difference is more than rounding."
        )
    is_of_the_data = source.kind == "dataset" if source else difference.cause != "kernel"
    if comparison.mismatch and not difference.event.determinism and not source:
        words = _for_result(comparison)
    elif is_of_the_data and (workers := changes.loader_workers(comparison)):
        words = _for_workers(comparison, workers)
    elif source:
        words = _for_source(source, comparison, wording)
    elif difference.draw:
        words = _for_draw(difference, wording)
    elif difference.cause is None:
        words = _for_weights(comparison, difference)
    else:
        words = _for_cause(comparison, difference, wording)
        if wording is AGAINST_SAVED:
            on_purpose = "If the code or the data changed on purpose, save a new record."
            if "use --weights" not in words:
                words = f"{on_purpose} To compare a resumed run, use --weights. Otherwise: {words}"
    if comparison.weights_only and not comparison.resumed_at and _is_at_a_step(difference):
        words += f" To find the operator, run {_command(comparison, wording)}."
    return words.strip()


def _for_workers(comparison: Comparison, workers: list[str | None]) -> str:
    changed = "The number of loader workers changed, from {} to {}.".format(*workers)
    if comparison.results_agree:
        return f"{changed} Only with 0 are a data set's operators recorded. Use --weights."
    return (
        f"{changed} Each worker has its own random stream, and with 0 the data set draws from the "
        "main one, so random samples depend on that number. Keep it, or seed each sample from its "
        "index and the epoch."
    )


def _for_result(comparison: Comparison) -> str:
    assert comparison.mismatch is not None
    if comparison.resumed_at:
        return (
            "The trained weights agree, so the checkpoint lacks some other state. Save and restore "
            "every model's state_dict, an averaged copy's too, with its buffers."
        )
    if comparison.mismatch.second.kind == events.MODELS:
        return (
            "No optimizer changed these. Look for what does, such as an average or a forward pass."
        )
    return (
        "These values were made outside torch's operators. Follow them back, and look for the "
        "order of a set, an unsorted folder or a generator with no seed."
    )


def _for_source(source: Source, comparison: Comparison, wording: Wording) -> str:
    facts = source.facts
    if source.kind == "generator":
        return _for_generator(source, comparison.second.options, wording)
    if source.kind == "listing":
        return (
            "Sort the names, as in sorted(os.listdir(folder)). Each file system has its own order."
        )
    if source.kind == "file":
        draw = comparison.difference and comparison.difference.draw
        words = f"Remove {short(facts['path'])} before each run, or give each run its own folder."
        if draw:
            words += (
                " Building it draws random numbers and reading it draws none, so the random stream "
                "has moved. To keep the cache, seed again after it."
            )
        return words + (
            " To compare a resumed run, use --weights." if wording is AGAINST_SAVED else ""
        )
    if source.kind == "order" and facts["of"] == "arrivals":
        return (
            "Workers that race deliver in an order that varies. Read them in turn, each through "
            "its own queue, or sort what arrives."
        )
    if source.kind == "order":
        return (
            "A set of tensors or modules is ordered by their addresses, which no seed fixes. Use a "
            "list or a dict. If workers deliver these values, read them in turn."
        )
    if source.kind == "dataset":
        part = "collate function" if facts.get("is_collate") else f"data set {facts['dataset']}"
        return (
            f"The {part} gave other values for the same samples. Look there for something that "
            "no seed reaches, such as the clock, os.urandom or a native library's own generator."
        )
    return (
        "Write this memory before it is read: use torch.zeros, or initialise the parameter. "
        "torch.empty and torch.Tensor(n) hold whatever was there before."
    )


def _for_generator(source: Source, options: dict[str, str], wording: Wording) -> str:
    library = source.facts["library"]
    if not source.file:
        call = "numpy.random.seed(0)" if library == "numpy" else "random.seed(0)"
        words = f"The global generator of {library} was used with no seed."
        words += f" {wording.seeding} {call}."
        if library == "random":
            words += " Python reseeds it in a forked process, which then needs that call too."
        return words
    if source.facts["seeded_by"] == "seed":
        return "This seed differs between the runs, as one from the clock does. Make it a constant."
    if source.facts["seeded_by"] == "--seed":
        return (
            "--seed derives this generator's seed from its own value, and from the order in which "
            "generators and workers are made. One of those has changed. Give it a seed of its own."
        )
    if "--seed" in options:
        return (
            f"--seed leaves a private generator of {library} alone, since most of those name a "
            f"cache or a run. Pass {library} a seed."
        )
    if source.facts["in_batch"] and library in ("numpy", "random"):
        return (  # a constant would give every sample, or every worker, the same numbers
            "Add `--seed 0` to `check` and to `run`. Or make the generator anew for each sample, "
            "from the seed int(torch.randint(2**31, ()))."
        )
    how = _HOW_TO_SEED.get(library, f"Pass {library} a seed")
    return f"{how}, or add `--seed 0` to `check` and to `run`."


def _for_draw(difference: Difference, wording: Wording) -> str:
    draw = difference.draw
    assert draw is not None
    words = (
        f"Only {wording.run(draw.run)} drew from the global random stream at "
        f"{place(*draw.site[:2])}, which shifts every later draw. "
    )
    if draw.what in ("a DataLoader", "aten::random_"):
        return words + (
            "Starting a DataLoader does that, even without shuffling. Give a validation loader "
            "its own generator: DataLoader(..., generator=torch.Generator())."
        )
    return words + "Give that draw its own torch.Generator, or put it in torch.random.fork_rng()."


def _for_weights(comparison: Comparison, difference: Difference) -> str:
    if difference.event.operator == events.AT_EXIT:
        return "Look for what changes the weights after the last optimizer step."
    if not _is_at_a_step(difference):
        return (
            "Find what decides when the training ends. To compare only the steps that both runs "
            f"took, give `--steps {comparison.steps}`."
        )
    if not comparison.resumed_at:
        return ""
    if difference.state:
        missing = "; ".join(_HOW_TO_RESTORE[name] for name in difference.state)
        return f"Save these in the checkpoint, and restore them: {missing}."
    return (
        "The optimizer, the learning rate, the loss scale and the random states agreed. So look "
        "at the data's order: in the middle of an epoch, the loader's position has to be restored."
    )


def _for_cause(comparison: Comparison, difference: Difference, wording: Wording) -> str:
    event, seeded = difference.event, "--seed" in comparison.second.options
    if difference.cause == "kernel":
        return _for_kernel(event, changed=changes.can_change_bits(comparison))
    if difference.cause == "random-state":
        has_same_seed = difference.first and event.state and difference.first.state == event.state
        if has_same_seed and wording is not TWO_CALLS:  # a second call goes on from the first
            return (
                "The seed is the same, so something before this line drew more or fewer numbers: "
                "another thread, a draw of another size, or a state that was loaded."
            )
        if seeded:
            return "Look before this line for a seed that varies, or a state that is loaded."
        return f"{wording.seeding} torch.manual_seed(0). A torch.Generator needs its own seed."
    if (
        any(
            each and each.flags & events.RECOMPUTED
            for each in (difference.first, difference.second)
        )
        and difference.cause == "control-flow"
    ):
        return (
            "This is a checkpoint's recomputation of the forward pass, which only one of the runs "
            "makes. To compare a run with checkpointing and one without, use --weights."
        )
    if wording is TWO_CALLS and event.flags & events.CARRIED_OVER and difference.cause == "data":
        return (
            "The first call changed a tensor that both calls share, such as the weights of a model "
            "within a bound method's object or a closure. Pass that object as an argument, and "
            "each call gets its own copy."
        )
    if difference.cause == "control-flow":
        words = "Find the branch, the loop or the size that decides what runs here."
        if wording is TWO_CALLS:
            words += " If the first call fills a cache, call the function once beforehand."
        return words
    if comparison.results_agree:
        return (
            "If this is only logged, as a time is, it is harmless. To compare the training alone, "
            "use --weights."
            if wording is not TWO_CALLS
            else "Follow this value to where it is made."
        )
    if event.operator in (events.WEIGHTS, events.AT_EXIT, events.SAVED, events.SAVED_SAFETENSORS):
        return "No operator changed these values, so look for a write through NumPy or `.data`."
    if difference.first and difference.first.numbers != event.numbers:
        return "A number on this line differs. Follow it back to where Python computes it."
    return "A tensor on this line was filled outside torch. Follow it back to where that happens."


def _for_kernel(event: Event, *, changed: bool) -> str:
    if changed:
        return "Remove the differences below first: other versions and devices round otherwise."
    words = {
        "off": "Determinism was off here. Call torch.use_deterministic_algorithms(True) before "
        "this line, and see that nothing turns it off again. Seeds and cudnn.deterministic, which "
        "is all that some helpers set, are not enough.",
        "warn_only": "Determinism was on with warn_only=True, which lets an operator vary. "
        "Leave warn_only out.",
        "on": "Determinism was on, and this operator varies all the same. Replace it, and report "
        "it to its authors.",
    }.get(event.determinism, "")
    if event.operator == events.COMPILED:
        words += " To find the operator within the graph, check with TORCHDYNAMO_DISABLE=1."
    if event.cudnn_benchmark and "conv" in event.operator and "cuda" in event.input_shapes:
        words = f"Set torch.backends.cudnn.benchmark = False: it picks kernels by timing. {words}"
    return words


def _is_at_a_step(difference: Difference) -> bool:
    has_both = bool(difference.first and difference.second)
    return has_both and difference.event.operator == events.WEIGHTS


def _command(comparison: Comparison, wording: Wording) -> str:
    def check(record: Record, *more: str) -> str:
        options = [f"--steps {comparison.weights_differ_after}", *more]
        options += [
            name if value == "given" else f"{name} {shlex.quote(value)}"
            for name, value in record.options.items()
        ]
        return (
            f"`xpu-compile-enable check {' '.join(options)} {record.origin.get('command', '...')}`"
        )

    if wording is AGAINST_SAVED:
        saving = check(comparison.first, "--save steps.record")
        comparing = check(comparison.second, "--against steps.record")
        return f"{saving} on the saved run's code, and then {comparing}"
    return check(comparison.second)
