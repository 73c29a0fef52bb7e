"""`+experiment=finetune` on 400 photos as a whole command, compiling included, against two PyTorch scripts.

    [PHOTOS=FOLDER] python benchmarks/commands/finetuning.py [every_epoch] [once]

One script runs the frozen backbone in every epoch, as PyTorch's transfer learning tutorial does. The other stores its
features, as convrunner does. It needs the bench and hub extras. FOLDER has train/, val/ and test/, each with a folder
for every class. Without it, the photos are turned and enlarged pieces of eight pictures that come with scikit-image,
and a piece's class is the picture that it is from.
"""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data
from stopwatch import Stopwatch, run_cases
from training import compare_training

PICTURES = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")
PER_CLASS = {"train": 36, "val": 4, "test": 10}


def write_photos(folder: Path) -> Path:
    """Grey, so that colour does not give the class away."""
    rng = np.random.default_rng(0)
    for name in PICTURES:
        picture = Image.fromarray(getattr(data, name)()).convert("L").convert("RGB")
        for split, count in PER_CLASS.items():
            (home := folder / split / name).mkdir(parents=True)
            for index in range(count):
                x, y = rng.uniform(80, np.subtract(picture.size, 80))
                piece = picture.rotate(rng.uniform(0, 360), Image.BILINEAR, center=(x, y))
                piece.resize((500, 375), box=(x - 64, y - 48, x + 64, y + 48)).save(home / f"{index}.jpg", quality=90)
    return folder


def _against(watch: Stopwatch, mode: str) -> None:
    photos = str(Path(os.environ.get("PHOTOS") or write_photos(watch.scratch / "photos")).absolute())
    ours = ["-m", "runner", "+experiment=finetune", f"input.source={photos}", "out=out"]
    compare_training(watch, ours, "torch_finetuning.py", photos, mode)


def every_epoch(watch: Stopwatch) -> None:
    _against(watch._replace(repeats=1), "every_epoch")


def once(watch: Stopwatch) -> None:
    _against(watch, "once")


if __name__ == "__main__":
    run_cases(__doc__, every_epoch, once, repeats=3)
