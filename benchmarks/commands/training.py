"""Two epochs of Fashion-MNIST as a whole command, compiling included, against a PyTorch script.

    FASHION_MNIST=FOLDER_OF_IDX_FILES python benchmarks/commands/training.py [eager] [compiled]

The net has 3x3 convs of 32 and 64 filters, each with ReLU and max pooling, and one dense layer. It needs the bench
extra. The folder defaults to that of Debian's dataset-fashion-mnist.
"""

import os
import re
from pathlib import Path

from stopwatch import Stopwatch, run_cases

DATA = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
STAGE = "{{type:conv,filters:{},size:3,mode:same}},{{type:activation,fn:relu}},{{type:pool}}"
OURS = ["-m", "runner", f"input.source={DATA}", "train.epochs=2", "timing.repeats=0", "out=out"]
OURS += [f"layers=[{STAGE.format(32)},{STAGE.format(64)},{{type:dense,units:10}}]"]


def compare_training(watch: Stopwatch, command: list[str], rival: str, *arguments: str) -> None:
    """The last of the rival script's `arguments` is its mode."""
    script = [str(Path(__file__).parent / "rivals" / rival), *arguments]
    ours, theirs = costs = watch.medians({"runner": command, f"PyTorch script, {arguments[-1]}": script})
    accuracies = " and ".join(re.findall(r"test +accuracy ([\d.]+)", cost.printed)[0] for cost in costs)
    print(f"  {theirs.seconds / ours.seconds:.2f} times as fast; test accuracies {accuracies}; ", end="")
    print(f"{ours.megabytes:.0f} MB and {theirs.megabytes:.0f} MB")


def eager(watch: Stopwatch) -> None:
    compare_training(watch, OURS, "torch_training.py", DATA, "0", "eager")


def compiled(watch: Stopwatch) -> None:
    compare_training(watch._replace(repeats=1), OURS, "torch_training.py", DATA, "0", "compile")


if __name__ == "__main__":
    run_cases(__doc__, eager, compiled, repeats=3)
