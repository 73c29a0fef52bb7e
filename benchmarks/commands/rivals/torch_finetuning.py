"""The script that a careful PyTorch user would write to train a head on a frozen ResNet-18.

python torch_finetuning.py FOLDER every_epoch|once

Photos are decoded once, on all cores. The backbone is channels last, in evaluation mode and without gradients.
With `once`, it sees each photo once, and the head trains on its stored features.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

EPOCHS, BATCH = 10, 32
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        projection = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*projection if stride > 1 else [])

    def forward(self, x):
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def pretrained_backbone():
    net = nn.Sequential()
    parts = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "relu": nn.ReLU(inplace=True)}
    parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for number, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{number}"] = nn.Sequential(Block(inputs, width), Block(width, width))
    for name, part in (parts | {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}).items():
        net.add_module(name, part)
    tensors = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.load_state_dict({key: value for key, value in tensors.items() if not key.startswith("fc.")})
    return net.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def decode(path):
    image = Image.open(path).convert("RGB")
    width, height = (round(side * 235 / min(image.size)) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    image = image.resize((width, height), Image.BILINEAR).crop((left, top, left + 224, top + 224))
    return (np.asarray(image, np.float32) / 255 - MEAN) / STD


def read(split, classes):
    paths = sorted(Path(sys.argv[1], split).glob("*/*"))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        x = torch.from_numpy(np.stack(list(pool.map(decode, paths)))).permute(0, 3, 1, 2)
    return x, torch.tensor([classes.index(path.parent.name) for path in paths])


def main():
    torch.manual_seed(0)
    classes = sorted(path.name for path in Path(sys.argv[1], "train").iterdir())
    splits, backbone = [read(split, classes) for split in ("train", "val", "test")], pretrained_backbone()
    if sys.argv[2] == "once":
        splits = [(torch.cat([backbone(part) for part in x.split(BATCH)]), y) for x, y in splits]
        backbone = nn.Identity()
    (x, y), validation, test = splits
    head = nn.Linear(512, len(classes))
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)

    @torch.no_grad()
    def accuracy(x, y):
        return (torch.cat([head(backbone(part)) for part in x.split(BATCH)]).argmax(1) == y).float().mean().item()

    optimizer, steps = torch.optim.Adam(head.parameters(), 0.01), len(x) // BATCH
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x))[: steps * BATCH].split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(backbone(x[batch])), y[batch]).backward()
            optimizer.step()
            schedule.step()
        print("validation", accuracy(*validation))
    print(f"test accuracy {accuracy(*test):.4f}")


if __name__ == "__main__":
    main()
