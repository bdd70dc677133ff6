"""Search against jitted mctx, and how busy the learner keeps the GPU. It starts no Ray.

pip install '.[atari,cuda]' mctx 'jax[cuda13]' && python benchmarks/gpu.py
"""

import subprocess
import sys
from pathlib import Path

import torch

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    print(torch.cuda.get_device_name(), flush=True)
    for script, *options in [("search.py", "--trees", "1024"), ("learner.py", "pong")]:
        subprocess.run(
            [sys.executable, Path(__file__).with_name(script), "--device", "cuda", *options], check=True
        )
