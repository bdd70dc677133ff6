"""Setting a process up for training on its CPU."""

import torch

from muzero.jobs.heap import keep_freed_memory


def prepare_cpu(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # tiny Adam moments and probabilities slow a CPU many times over
    keep_freed_memory()
