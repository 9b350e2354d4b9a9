"""Every function that the commands wrap in a user's process. `wrapping.attach` installs a row."""

from __future__ import annotations

from typing import NamedTuple


class Hook(NamedTuple):
    reason: str
    # For each module, its attributes, separated by spaces. The last part of one may be a pattern.
    # It has to exist, unless it begins with "?".
    targets: dict[str, str]
    is_untraced: bool = False  # Dynamo must not compile the wrapper


def _methods(owner: str, names: str) -> str:
    return " ".join(f"{owner}.{name}" for name in names.split())


_NUMPY_DRAWS = (
    "beta binomial choice dirichlet exponential gamma laplace lognormal multinomial "
    "multivariate_normal normal permutation poisson random shuffle standard_normal uniform"
)
_PYTHON_DRAWS = (
    "betavariate choice choices expovariate gauss normalvariate randint random "
    "randrange sample shuffle triangular uniform"
)

PROCESSES = {
    "subprocess": Hook(
        "A child needs the plugin's variables, and random streams of its own.",
        {"subprocess": "Popen.__init__"},
    ),
    "posix-spawn": Hook(
        "The same, for a child that bypasses subprocess.", {"os": "?posix_spawn ?posix_spawnp"}
    ),
    "system": Hook("The same, for a command that goes straight to the shell.", {"os": "system"}),
    "worker-start": Hook(
        "A spawned worker learns its seed through the environment.",
        {"multiprocessing.process": "BaseProcess.start"},
    ),
    "worker-run": Hook(
        "multiprocessing hides a worker's error from its exit handlers.",
        {"multiprocessing.process": "BaseProcess._bootstrap"},
    ),
    "worker-preparation": Hook(
        "A spawned worker may draw from copies of this process's generators.",
        {"multiprocessing.spawn": "get_preparation_data"},
    ),
    "sending": Hook(
        "A pool kills its workers once it has their results, so they report first.",
        {
            "multiprocessing.queues": "Queue.put JoinableQueue.put SimpleQueue.put",
            "multiprocessing.connection": "Connection.send ?PipeConnection.send",
            "joblib.externals.loky.backend.queues": "SimpleQueue.put",
        },
    ),
    "abrupt-exit": Hook("It skips the exit handlers, which finish the record.", {"os": "_exit"}),
    "exec": Hook(
        "It replaces the process, so the record is written first.", {"os": "execv execve"}
    ),
    "process-group": Hook(
        "Under mp.spawn, a process learns its rank only here.",
        {"torch": "?distributed.init_process_group"},
    ),
}

THREADS = {
    "thread-start": Hook(
        "A new thread is named and watched after the one that started it.",
        {"threading": "Thread.start"},
    ),
    "task": Hook(
        "A pool's task is named after its submitter, whichever worker takes it.",
        {
            "concurrent.futures.thread": "ThreadPoolExecutor.submit",
            "concurrent.futures.process": "ProcessPoolExecutor.submit",
            "multiprocessing.pool": "Pool.apply_async",
        },
    ),
    "task-series": Hook(
        "The same, for Pool.map and its kin.",
        {"multiprocessing.pool": "Pool._guarded_task_generation"},
    ),
    "import": Hook(
        "A thread that started before torch was loaded joins the watch at its next import.",
        {"builtins": "__import__"},
    ),
}

GENERATORS = {
    "python-seeding": Hook(
        "It seeds from the system if it gets no seed.", {"random": "Random.seed"}
    ),
    "python-global-seeding": Hook(
        "It was bound to the global generator before Random.seed was wrapped.", {"random": "seed"}
    ),
    "numpy-entropy": Hook(
        "Each of NumPy's ways to seed from the system ends here.",
        {"numpy.random": "bit_generator.randbits"},
    ),
    "numpy-legacy-seeding": Hook(
        "It seeds RandomState, and the global generator.",
        {"numpy.random": "MT19937._legacy_seeding"},
    ),
    "numpy-generator": Hook(
        "It makes most of NumPy's generators.", {"numpy.random": "default_rng"}
    ),
    "torch-entropy": Hook("It seeds from the system.", {"torch": "Generator.seed"}),
    "torch-seeding": Hook("Its seed may differ between runs.", {"torch": "Generator.manual_seed"}),
    "draw": Hook(
        "What a generator draws, and where, is the evidence that it caused a difference.",
        {
            "random": _methods("Random", _PYTHON_DRAWS),
            "numpy.random": _methods("Generator", f"{_NUMPY_DRAWS} integers permuted")
            + " "
            + _methods("RandomState", f"{_NUMPY_DRAWS} rand randint randn random_sample"),
        },
    ),
}

# Python's audit events announce every other use of a file.
FILES = {
    "native-write-to-first": Hook(
        "Native code writes the file that its first argument names.",
        {"cv2": "?imwrite", "torchvision.io.image": "write_file"},
    ),
    "native-write-to-second": Hook(
        "Native code writes the file that its second argument names, counting self.",
        {
            "torch": "_C.PyTorchFileWriter.__init__ ?_C.ScriptModule.save ?_C.ScriptFunction.save",
            "safetensors": "serialize_file",
            "pyarrow.parquet.core": "ParquetWriter.__init__",
        },
    ),
    "hdf5": Hook("Native code opens the file.", {"h5py": "File.__init__"}),
    "native-read": Hook(
        "Native code reads the file.",
        {"safetensors.torch": "load_file", "safetensors.numpy": "load_file"},
    ),
}

RESULTS = {
    "torch-save": Hook("What it saves is a result.", {"torch": "save serialization.save"}),
    "safetensors-save": Hook(
        "What it saves is a result.",
        {"safetensors.torch": "save save_file", "safetensors.numpy": "save save_file"},
    ),
    "numpy-save": Hook(
        "What it saves is a result.", {"numpy": "save savetxt savez savez_compressed"}
    ),
    "handover": Hook(
        "It hands a tensor's values over without any operator that reads them.",
        {"torch": "Tensor.tolist Tensor.numpy"},
        is_untraced=True,
    ),
}

TRAINING = {
    "loader-start": Hook(
        "Starting a loader draws a seed from the global generator.",
        {"torch.utils.data": "DataLoader.__iter__"},
    ),
    "loader-fetch": Hook(
        "A worker is compared by the batches that it fetches.",
        {"torch.utils.data._utils.fetch": "_MapDatasetFetcher.fetch _IterableDatasetFetcher.fetch"},
    ),
    "loader-next": Hook(
        "It links a fetched batch to the operators that read it.",
        {"torch.utils.data.dataloader": "_BaseDataLoaderIter.__next__"},
    ),
    "mixed-precision": Hook(
        "Made for CUDA, it turns itself off on XPU. compare turns it off for a sharp verdict.",
        {"torch": "amp.autocast.__init__ amp.GradScaler.__init__"},
    ),
    "attention": Hook(
        "A fused kernel draws dropout masks that no other device would draw.",
        {"torch": "nn.functional.scaled_dot_product_attention"},
    ),
    "truncated-normal": Hook(
        "Its way of drawing depends on the version of torch, and on the portable mode.",
        {"torch": "nn.init._no_grad_trunc_normal_"},
    ),
    "scaled-step": Hook(
        "The loss scale is part of what a step starts from.", {"torch": "amp.GradScaler.step"}
    ),
    "graph-capture": Hook(
        "It says which optimizer steps a captured graph holds.",
        {"torch": "cuda.CUDAGraph.capture_end ?xpu.XPUGraph.capture_end"},
    ),
    "graph-replay": Hook(
        "A step within a captured graph calls no optimizer hook when it is replayed.",
        {"torch": "cuda.CUDAGraph.replay ?xpu.XPUGraph.replay"},
    ),
}

OPERATORS = {
    "compiled-graph": Hook(
        "A graph that Inductor compiled bypasses the dispatcher.",
        {"torch._inductor.output_code": "CompiledFxGraph.__call__"},
    ),
    "compiled-graph-before-2.6": Hook(
        "The same, where the class used to be.",
        {"torch._inductor.codecache": "CompiledFxGraph.__call__"},
    ),
    "graph-compiling": Hook(
        "audit needs the graph from which Inductor made each piece of code.",
        {"torch._inductor.compile_fx": "fx_codegen_and_compile"},
    ),
    "dynamo-guards": Hook(
        "Guards made with the dispatch mode off would fail with it on.",
        {"torch._dynamo.guards": "CheckFunctionManager.__init__"},
    ),
    "jit-tracing": Hook(
        "Under a dispatch mode, the tracer keeps a convolution's result as a constant.",
        {
            "torch": "?_C._create_*from_trace* ?_C._create_*by_tracing* "
            "?_C.ScriptModule._create_*from_trace*"
        },
    ),
    "ctc-loss": Hook(
        "Under a dispatch mode, it refuses lengths on the CPU that it otherwise converts.",
        {"torch": "nn.functional.ctc_loss"},
        is_untraced=True,
    ),
    "as-subclass": Hook(
        "Before torch 2.6, it raises under any dispatch mode.", {"torch": "Tensor.as_subclass"}
    ),
    "object-collectives": Hook(
        "Ranks tell each other such things as the log folder's name, which is new in every run.",
        {"torch": "?distributed.*gather_object ?distributed.*_object_list"},
    ),
}

CUDA = {
    "cuda-function": Hook(
        "It does nothing for XPU.",
        {
            "torch.cuda": "manual_seed manual_seed_all get_rng_state_all set_rng_state_all "
            "empty_cache memory_allocated max_memory_allocated"
        },
    ),
}

HOOKS = PROCESSES | THREADS | GENERATORS | FILES | RESULTS | TRAINING | OPERATORS | CUDA
