"""A PyTorch rank that waits for ever."""

import signal

import torch

torch.ones(1)
print("ready", flush=True)
signal.pause()
