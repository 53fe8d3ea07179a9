"""An ordinary training script, which knows nothing of tunery. mnist.yaml runs it."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import wandb
from torch import nn
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, help="a folder with a CSV file: 784 pixels a row, then the digit")
for folder in ("--out", "--checkpoints", "--logs"):
    parser.add_argument(folder, type=Path)
parser.add_argument("--epochs", type=int)
asked = parser.parse_args()

torch.manual_seed(0)
rows = torch.from_numpy(np.loadtxt(next(asked.data.glob("*.csv*")), delimiter=",", dtype=np.float32))
rows = rows[torch.randperm(len(rows))]
images, digits, held_out = rows[:, :-1].reshape(-1, 1, 28, 28) / 255, rows[:, -1].long(), len(rows) // 5

model = nn.Sequential(
    *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(800, 10)),
)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
board, run = SummaryWriter(asked.logs, flush_secs=2), wandb.init(project="mnist", dir=asked.out)

for epoch in range(1, asked.epochs + 1):
    model.train()
    for batch in (held_out + torch.randperm(len(rows) - held_out)).split(64):
        loss = nn.functional.cross_entropy(model(images[batch]), digits[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        is_right = model.eval()(images[:held_out]).argmax(1) == digits[:held_out]
    metrics = {"accuracy": is_right.float().mean().item(), "loss": loss.item()}
    print(f"epoch {epoch}: held-out accuracy {metrics['accuracy']:.3f}", flush=True)
    for name, value in metrics.items():
        board.add_scalar(name, value, epoch)
    run.log(metrics)
    torch.save(model.state_dict(), asked.checkpoints / f"epoch-{epoch:03}.pt")

(asked.out / "model").mkdir()
torch.save(model.state_dict(), asked.out / "model/weights.pt")
(asked.out / "metrics.json").write_text(json.dumps(metrics))
board.close()
run.finish()
