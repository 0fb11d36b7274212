"""Does every encoder learn seek? One run each, on one thread. Finished runs under runs/ are reused.

python benchmarks/encoders_on_seek.py [NAME ...]
"""

import sys

import visenc


def frame(side):
    return f"env.camera.height={side} env.camera.width={side}"


LONGER = "budget.steps=307200"
DEEP = "budget.steps=61440 trainer.learning_rate=3e-4"
CELLS = {
    "blind": "arm=blind",
    **{
        f"{encoder}/{tags}": f"arm=rays ray_encoder={encoder} ray_encoder.tags={tags}"
        + f" {LONGER}" * (tags != "one_hot")
        for encoder in ("mlp", "conv", "attention")
        for tags in ("one_hot", "id", "embedding")
    },
    "fully_connected": "encoder=fully_connected encoder.standardize=true",
    "patch_cnn": "encoder=patch_cnn",
    "simple": f"encoder=simple {frame(20)} {LONGER}",
    "nature_cnn": f"encoder=nature_cnn {frame(36)}",
    "resnet": "encoder=resnet",
    "impala": "encoder=impala",
    "impoola": "encoder=impoola",
    "spatial_softmax": "encoder=impala encoder.pooling=spatial_softmax",
    "vit": "encoder=vit encoder.patch=4",
    "match3": f"encoder=match3 {frame(12)}",
    "resnet18_pretrained": f"encoder=resnet18_pretrained {frame(32)} budget.steps=61440",
    "resnet18": f"encoder=resnet18 encoder.stages=2 {DEEP} budget.steps=102400",
    "resnet34": f"encoder=resnet34 encoder.stages=2 {DEEP}",
    "resnet50": f"encoder=resnet50 encoder.stages=2 {DEEP}",
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CELLS:
        overrides = ["experiment=encoders_on_seek", "arm=camera", "threads=1", *CELLS[name].split()]
        result = visenc.train(overrides, quiet=True)
        score = result["eval"]
        print(
            f"{name:22} success {score['success_rate']:6.1%}  return {score['return_mean']:5.2f}  "
            f"{result['steps']:7,} steps  {result['flops_per_step'] / 1e6:6.1f} MFLOP/step  {CELLS[name]}",
            flush=True,
        )
