"""How long `ls` takes over 5,000 runs, and how long `latest` takes to find the newest.

    python benchmarks/commands/listing.py

The runs are copies of the record of one LeNet training, with 1,280 timing samples, which is the most that a run takes.
"""

import json
import shutil

from stopwatch import Stopwatch, run_cases

RUNS = 5_000
TRAINING = ["-m", "runner", "+experiment=lenet", "train.epochs=1", "input.limit=64", "timing.repeats=1280", "out=out"]


def listing(watch: Stopwatch) -> None:
    watch.measure(TRAINING)
    (original,) = watch.scratch.glob("out/*/*")
    record = (original / "result.json").read_text()
    started = json.loads(record)["started"]
    for index in range(RUNS):
        folder = watch.scratch / "outputs" / f"experiment{index % 50}" / f"{original.name}{index}"
        folder.mkdir(parents=True)
        shutil.copy(original / "config.yaml", folder)
        (folder / "result.json").write_text(record.replace(started, f"{2000 + index}{started[4:]}"))
    commands = {f"ls, {RUNS:,} runs": ["-m", "runner", "ls"], "ls latest": ["-m", "runner", "ls", "latest"]}
    everything, _ = watch.medians(commands)
    assert len(everything.printed.splitlines()) == RUNS


if __name__ == "__main__":
    run_cases(__doc__, listing, repeats=3)
