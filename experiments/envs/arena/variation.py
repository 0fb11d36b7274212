"""Changes to how a world looks, and noise on its rays. Neither changes what happens in it.

Both draw from streams of their own, so a world is laid out the same with and without them.
"""

import math
from typing import Any

import numpy as np

from visenc.experiments.envs.arena import world as w
from visenc.experiments.envs.arena.jit import kernel
from visenc.experiments.envs.interface import Array

_APPEARANCE_STREAM, _NOISE_STREAM = 1, 2
_OBJECT_SHARE = 0.2  # objects are told apart by colour, so theirs move less than the scenery's


@kernel
def _stream(seed: np.uint64, purpose: int) -> Array:
    rng = np.full(1, seed, np.uint64)
    w.uniform(rng, 0.0, 1.0)
    rng[0] ^= np.uint64(purpose) * np.uint64(0xD1342543DE82EF95)
    return rng


@kernel
def _towards_random(rng: Array, value: float, share: float) -> float:
    return value + share * (w.uniform(rng, 0.0, 1.0) - value)


@kernel
def vary_appearance(
    bodies: Array, look: Any, seed: np.uint64, own: int, wall_tag: int, amounts: tuple[float, float, float]
) -> None:
    """`amounts` are colours, textures and lighting. Bodies after the task's `own` become distractors."""
    colours, textures, lighting = amounts
    rng = _stream(seed, _APPEARANCE_STREAM)
    for channel in range(3):
        look.sky[channel] = _towards_random(rng, look.sky[channel], colours)
        look.floor[channel] = _towards_random(rng, look.floor[channel], colours)
    look.light_heading += lighting * w.uniform(rng, -math.pi, math.pi)
    look.brightness *= 1 + lighting * w.uniform(rng, -0.5, 0.5)
    look.tile *= 2 ** (textures * w.uniform(rng, -1.5, 1.5))
    for body in bodies[1:own]:
        share = colours if body.tag == wall_tag else colours * _OBJECT_SHARE
        body.red = _towards_random(rng, body.red, share)
        body.green = _towards_random(rng, body.green, share)
        body.blue = _towards_random(rng, body.blue, share)
        texture = w.randint(rng, 4)
        if w.uniform(rng, 0.0, 1.0) < textures:
            body.texture = texture
    for body in bodies[own:]:
        # Between the agent and some part of the world, where it will be looking.
        anchor, share = bodies[1 + w.randint(rng, own - 1)], w.uniform(rng, 0.2, 0.9)
        size = w.uniform(rng, 0.3, 0.8)
        w.shape(body, w.BALL if w.randint(rng, 2) else w.BOX, size, size, size, w.DECOR)
        colour = (w.uniform(rng, 0.0, 1.0), w.uniform(rng, 0.0, 1.0), w.uniform(rng, 0.0, 1.0))
        w.paint(body, w.UNTAGGED, colour, w.PLAIN)
        body.x = bodies[0].x + share * (anchor.x - bodies[0].x) + w.uniform(rng, -2.0, 2.0)
        body.z = bodies[0].z + share * (anchor.z - bodies[0].z) + w.uniform(rng, -2.0, 2.0)
        body.y = w.uniform(rng, 0.0, 2.5)


@kernel
def add_ray_noise(fans: Array, seeds: Array, moments: Array, jitter: float, dropout: float) -> None:
    """`fans` is [worlds, rays, values]. The noise depends only on each world's seed and moment."""
    for world in range(len(fans)):
        rng = _stream(seeds[world], _NOISE_STREAM + moments[world])
        for ray in fans[world]:
            radius = math.sqrt(-2 * math.log(1 - w.uniform(rng, 0.0, 1.0)))
            normal = radius * math.cos(w.uniform(rng, 0.0, math.tau))
            if w.uniform(rng, 0.0, 1.0) < dropout:
                ray[:-2], ray[-2:] = 0.0, 1.0
            elif ray[-2] == 0:
                ray[-1] = min(max(ray[-1] + jitter * normal, 0.0), 1.0)
