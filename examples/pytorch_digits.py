"""Tunes a small PyTorch network on scikit-learn's digits, with a DataLoader and pruning."""

import functools

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset

import ina_async as ina

EPOCH_COUNT = 12
TRAINING_ROW_COUNT = 1200
SPACE = {
    "learning_rate": ina.Float(1e-4, 1e-1, log=True),
    "width": ina.Int(16, 256, log=True),
    "dropout": ina.Float(0, 0.6),
    "batch_size": ina.Int(32, 256, log=True),
}


@functools.cache  # Each worker loads the data once.
def load_digit_tensors():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)


class NoisyDigits(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index] + 0.1 * torch.randn(64), self.labels[index]


def compute_validation_loss(params):
    images, labels = load_digit_tensors()
    training_set = NoisyDigits(images[:TRAINING_ROW_COUNT], labels[:TRAINING_ROW_COUNT])
    data_loader = DataLoader(
        training_set, params["batch_size"], shuffle=True, num_workers=2, persistent_workers=True
    )
    width, dropout = params["width"], nn.Dropout(params["dropout"])
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), dropout, nn.Linear(width, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=params["learning_rate"])
    for epoch in range(EPOCH_COUNT):
        model.train()
        for inputs, targets in data_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            outputs = model(images[TRAINING_ROW_COUNT:])
        loss = nn.functional.cross_entropy(outputs, labels[TRAINING_ROW_COUNT:]).item()
        ina.report(loss, epoch)
    return loss


if __name__ == "__main__":
    engine = ina.Engine(
        compute_validation_loss, SPACE, trials=25, prune=True, seed=0, observers=["progress"]
    )
    result = engine.run_sync()
    print(sum(trial.status == "pruned" for trial in result.trials), "trials were pruned")
    print("best:", result.best.score, result.best.params)
