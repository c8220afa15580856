"""Lightning with DDP: lightning_fit.py FOLDER"""

import sys
from pathlib import Path

import lightning
import torch
from common import STEPS, batch_of, say, say_weights, small_net
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = small_net()

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.net(batch).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


last = Path(sys.argv[1], "last.ckpt")
trainer = lightning.Trainer(
    accelerator="cuda",
    devices=2,
    strategy="ddp",
    max_epochs=STEPS // 2,
    callbacks=[ModelCheckpoint(last.parent, save_last=True)],
    logger=False,
    enable_progress_bar=False,
)
loader = torch.utils.data.DataLoader(torch.cat([batch_of(1), batch_of(2)]), batch_size=2)
if resumes := last.exists():
    say("resumed")
trainer.fit(model := Model(), loader, ckpt_path=last if resumes else None)
say_weights(model)
