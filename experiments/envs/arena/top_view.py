"""A world from above, for people. No agent sees this."""

import math

import numpy as np
from PIL import Image, ImageDraw

from visenc.experiments.envs.arena.world import ABSENT, CYLINDER, Body
from visenc.experiments.envs.interface import Array

_SMOOTHING = 2  # drawn larger, then reduced


def draw_top_view(bodies: Array, field_of_view: float, size: int, viewer: int | None = None) -> Array:
    """One world's `bodies` as uint8 [size, size, 3], with the agent's `field_of_view` (degrees) shaded.

    Where a world has several agents, each has its own colour, and `viewer` is the one whose view is shaded.
    """
    agent = bodies.view(np.recarray)[viewer or 0]
    rest = np.delete(bodies, viewer or 0)
    others = list(rest[rest["form"] != ABSENT].view(np.recarray))
    corners = np.concatenate([_outline(body) for body in others or [agent]])
    centre, span = (corners.max(0) + corners.min(0)) / 2, np.ptp(corners, axis=0).max()
    side = size * _SMOOTHING
    image = Image.new("RGB", (side, side), (58, 58, 66))
    draw = ImageDraw.Draw(image, "RGBA")

    def fill(points: Array, colour: tuple[int, ...]) -> None:
        draw.polygon((((points - centre) / span * (1, -1) + 0.5) * side).ravel().tolist(), colour)

    for body in sorted(others, key=lambda body: body.y + body.height):
        fill(_outline(body), _colour(body))
    if agent.form != ABSENT:
        angles = agent.heading + np.radians(field_of_view) * np.linspace(-0.5, 0.5, 12)
        here = np.array([[agent.x, agent.z]])
        fill(np.concatenate([here, here + span / 5 * _directions(angles)]), (255, 255, 255, 70))
        fill(_outline(agent), (90, 190, 255) if viewer is None else _colour(agent))
    return np.asarray(image.reduce(_SMOOTHING))


def _colour(body: Body) -> tuple[int, ...]:
    return tuple(min(int(255 * part), 255) for part in (body.red, body.green, body.blue))


def _directions(angles: Array) -> Array:
    return np.stack([np.sin(angles), np.cos(angles)], axis=1)


def _outline(body: Body) -> Array:
    if body.form >= CYLINDER:
        offsets = body.half_x * _directions(np.linspace(0, math.tau, 20))
    else:
        local = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * (body.half_x, body.half_z)
        offsets = local @ np.array([[body.cos, -body.sin], [body.sin, body.cos]])
    return np.asarray(offsets + np.array([body.x, body.z]))
