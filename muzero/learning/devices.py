"""Whether a GPU can be used. torch counts cards that its build or the driver cannot run, so one is tried."""

import warnings

import torch


def why_unusable(device: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            ones = torch.ones(8, 8, device=device)
            total = (ones @ ones).sum().item()
    except Exception as error:  # AssertionError, for a build without CUDA
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None if total == 8**3 else "it multiplied two matrices wrongly"


def fallback_notice(reason: str) -> str:
    return f"The GPU cannot be used ({reason}), so the learner runs on the CPU."
