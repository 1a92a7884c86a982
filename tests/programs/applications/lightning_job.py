"""A tiny model in Lightning, over gloo. The argument names a user's mistake, or is `healthy`."""

import os
import sys

import lightning
import torch
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

mistake = sys.argv[1]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, index):
        loss = self.layer(batch).square().mean()
        if self.global_step == 2:
            os.write(1, b"ready\n")
            if mistake == "log":
                if self.global_rank == 0:  # at: log
                    self.log("loss", loss, sync_dist=True)
            if mistake == "checkpoint":
                if self.trainer.is_global_zero:  # at: checkpoint
                    self.trainer.save_checkpoint("model.ckpt")
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=int(os.environ["WORLD_SIZE"]),
    plugins=[TorchElasticEnvironment()],
    max_epochs=-1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(96, 8), batch_size=4))
