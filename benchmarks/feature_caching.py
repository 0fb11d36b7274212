"""How much faster does a frozen pretrained ResNet-18 train when its features are stored?

python benchmarks/feature_caching.py
"""

import tempfile

import visenc

SETTINGS = (
    "arm=camera encoder=resnet18_pretrained env.camera.height=32 env.camera.width=32 trainer.num_epoch=3 "
    "budget.steps=4096 eval.episodes=1 env.eval_worlds=1 clip=false"
)

if __name__ == "__main__":
    speed = {}
    for cache in ("true", "false"):
        with tempfile.TemporaryDirectory() as folder:
            overrides = [*SETTINGS.split(), f"trainer.cache_features={cache}", f"run_dir='{folder}'"]
            result = visenc.train(overrides, quiet=True)
        speed[cache] = result["steps_per_second"]
        print(f"cache_features={cache}: {speed[cache]:,.0f} steps/s on {result['hardware']}")
    print(f"{speed['true'] / speed['false']:.2f} times as fast")
