"""Reading photos to train on. It needs Linux or macOS, and about 2 GB of scratch disk.

    python benchmarks/commands/loading.py [memory] [epochs]

memory  the peak memory of a training run, with ten times the photos
epochs  decoding, resizing and cropping photos for three epochs, against a PyTorch DataLoader (needs the bench extra)
"""

from pathlib import Path

from stopwatch import Stopwatch, run_cases
from streaming import write_photos

OURS = """
from runner.config.input import InputSpec
from runner.config.training import Train
from runner.data.inputs import open_input
from runner.training.batches import TrainBatches

start = time.perf_counter()
spec = InputSpec(source="photos", resize=256, crop=224, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
train = Train(batch_size=32, validation=0, augment="flip")
batches = TrainBatches(open_input(spec, 0, training=True).training_splits(train)[0], train, 0, "float32")
epoch = batches.epoch
"""
PYTORCH = """
import os, pathlib, random
import numpy as np, torch
from PIL import Image

start = time.perf_counter()
paths = sorted(pathlib.Path("photos/train").glob("*/*.jpg"))
mean, std = (torch.tensor(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))

class Photos:
    def __len__(self):
        return len(paths)

    def __getitem__(self, i):
        image = Image.open(paths[i]).convert("RGB")
        image = image.resize([side * 256 // min(image.size) for side in image.size], Image.Resampling.BILINEAR)
        left, top = ((side - 224) // 2 for side in image.size)
        image = image.crop((left, top, left + 224, top + 224))
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div_(255).sub_(mean).div_(std)

workers = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
loader = torch.utils.data.DataLoader(Photos(), 32, shuffle=True, **workers)
epoch = lambda number: loader
"""
THREE_EPOCHS = """
for number in range(3):
    sum(1 for batch in epoch(number))
    print(f"{time.perf_counter() - start:.2f}", end=" ")
"""


def write_classes(folder: Path, count: int) -> None:
    """`count` photos of about 500x375 to train on, and a few to test on."""
    for split, photos in {"train": count, "test": 32}.items():
        (folder / split).mkdir(parents=True)
        for name in "ab":
            write_photos(folder / split / name, photos // 2, (500, 375))


def memory(stopwatch: Stopwatch) -> None:
    layers = "[{type:conv,filters:8,size:4,stride:4},{type:global_pool},{type:dense,units:2}]"
    settings = ["input.resize=256", "input.crop=224", "train.epochs=2", "train.batch_size=32", "timing.repeats=0"]
    for count in (320, 3200):
        write_classes(stopwatch.scratch / f"n{count}", count)
        source = [f"input.source=n{count}", f"layers={layers}", "save.images=false", "out=out"]
        [cost] = stopwatch.medians({f"{count:,} photos": ["-m", "runner", "+experiment=edges", *source, *settings]})
        print(f"    {cost.megabytes:.0f} MB at the peak; decoded, they take {count * 224 * 224 * 12 / 1e6:,.0f} MB")


def epochs(stopwatch: Stopwatch) -> None:
    write_classes(stopwatch.scratch / "photos", 320)
    scripts = {"convrunner": OURS, "PIL and a DataLoader": PYTORCH}
    costs = stopwatch.medians({name: ["-c", f"import time{code}{THREE_EPOCHS}"] for name, code in scripts.items()})
    for name, cost in zip(scripts, costs, strict=True):
        print(f"    {name}: seconds from the last import to the end of each epoch: {cost.printed}")


if __name__ == "__main__":
    run_cases(__doc__, memory, epochs, repeats=3)
