"""Speed on a CUDA device, eagerly, with CUDA graphs and with overlap, and against Stable-Baselines3 on the same card.

python benchmarks/gpu.py
"""

import subprocess
import sys
from pathlib import Path

import torch

WIDE = (
    "env.camera.height=64 env.camera.width=64 env.num_worlds={} trainer.buffer_size={} trainer.batch_size={}"
)
SIZES = {"camera": WIDE.format(2048, 65536, 8192), "rays": WIDE.format(16384, 262144, 32768)}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name(), flush=True)
    for arm, sizes in SIZES.items():
        common = [*sizes.split(), "device=cuda"]
        modes = ["execution=eager,cuda_graphs", "trainer.overlap=false,true"]
        subprocess.run([sys.executable, "-m", "visenc", "bench", f"arm={arm}", *common, *modes], check=True)
        peer = [sys.executable, Path(__file__).with_name("against_sb3.py"), "--arm", arm, "--repeats", "1"]
        subprocess.run([*peer, *common, "execution=cuda_graphs", "trainer.precision=float32"], check=True)
