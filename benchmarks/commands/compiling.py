"""How long compiling takes, with nothing cached.

    python benchmarks/commands/compiling.py [depth] [resnet50]

depth     stacks of more and more blocks of conv, batchnorm and ReLU, and of max pools of stride 1
resnet50  its first result as a whole command, against starting JAX, and its training step
"""

import json

from stopwatch import Stopwatch, run_cases

# Prints the seconds from a declared stack to its compiled forward pass, or to its compiled loss and gradients.
COMPILE = """
import json, sys, time
import runner
runner.setup_jax()
from benchmarks.case import Case
from benchmarks.cases import shipped
from benchmarks.peers.convrunner import tuned
group, layers, shape = json.loads(sys.argv[1])
case = shipped(group, "", layers, tuple(shape)) if isinstance(layers, str) else Case(group, "", layers, tuple(shape))
start = time.perf_counter()
next(tuned(case))
print(time.perf_counter() - start)
"""
CONV = {"type": "conv", "filters": 16, "size": 3, "mode": "same", "bias": False}
BLOCKS = {
    "conv, batchnorm, relu": [CONV, {"type": "batchnorm"}, {"type": "activation", "fn": "relu"}],
    "max pool, stride 1": [{"type": "pool", "size": 3, "stride": 1, "mode": "same"}],
}


def _seconds(watch: Stopwatch, group: str, layers: str | list[dict], shape: list[int]) -> float:
    arguments = ["-c", COMPILE, json.dumps([group, layers, shape])]
    return min(float(watch.measure(arguments).printed.split()[-1]) for _ in range(watch.repeats))


def depth(watch: Stopwatch) -> None:
    print("seconds to compile, on 8x32x32x3")
    for name, block in BLOCKS.items():
        for group in ("forward", "training"):
            stacks = {count: [CONV, *block * count, {"type": "dense", "units": 10}] for count in (15, 30, 60, 120)}
            times = [f"{n}: {_seconds(watch, group, layers, [8, 32, 32, 3]):.2f}" for n, layers in stacks.items()]
            print(f"  {name + ', ' + group:36}{'   '.join(times)}", flush=True)


def resnet50(watch: Stopwatch) -> None:
    print("ResNet-50 on 224x224x3")
    ours = ["-m", "runner", "stack=resnet50", "input={source:random,shape:[224,224,3]}", "timing.repeats=0", "out=out"]
    started, first = watch.medians({"start JAX": ["-c", "import jax; jax.devices()"], "first result": ours})
    print(f"  the first result takes {first.seconds - started.seconds:.2f} s more than starting JAX")
    print(f"  a training step at batch 8 compiles in {_seconds(watch, 'training', 'resnet50', [8, 224, 224, 3]):.2f} s")


if __name__ == "__main__":
    run_cases(__doc__, depth, resnet50, repeats=3)
