"""A tiny model in the Trainer of Transformers, over gloo. It needs and contacts no hub.

The argument names a user's mistake, or is `healthy`.
"""

import os
import sys

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import torch
import transformers

mistake = sys.argv[1]


class Callback(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 2:
            os.write(1, b"ready\n")
            if mistake == "callback":
                if state.is_world_process_zero:  # at: callback
                    trainer.evaluate()


config = transformers.GPT2Config(
    vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (48, 8))]
arguments = transformers.TrainingArguments(
    "output",
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=10**9 if mistake == "healthy" else 4,
    per_device_train_batch_size=2,
    report_to="none",
    save_strategy="no",
    disable_tqdm=True,
)
model = transformers.GPT2LMHeadModel(config)
trainer = transformers.Trainer(
    model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Callback()]
)
trainer.train()
if trainer.is_world_process_zero():  # at: evaluate
    print(trainer.evaluate())
trainer.accelerator.wait_for_everyone()
