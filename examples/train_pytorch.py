"""Train a small PyTorch classifier.

imageshards build --input /usr/share/datasets/fashion-mnist --output fashion
python examples/train_pytorch.py fashion
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

from transforms.dataset import open_dataset


def to_tensor(item):
    image, label = item
    return torch.from_numpy(image).permute(2, 0, 1) / 255, label


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    data = open_dataset(args.dataset)
    train, test = (data.indexed(split, transform=to_tensor) for split in ("train", "test"))
    loader = DataLoader(train, batch_size=128, shuffle=True, num_workers=2, persistent_workers=True)

    inputs = train[0][0].numel()
    model = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, len(data.classes)))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=args.epochs * len(loader))
    for _ in range(args.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels, ignore_index=-1).backward()
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum() for images, labels in DataLoader(test, batch_size=500))
    print(f"test accuracy: {right / len(test):.1%}")


if __name__ == "__main__":  # a spawned worker imports this file
    main()
