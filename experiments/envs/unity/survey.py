"""A short look at a whole scene, every behaviour of it, with all agents acting at random."""

from visenc.experiments.envs.interface import TimeStep
from visenc.experiments.envs.survey import Sighting, survey_game
from visenc.experiments.envs.unity.config import UnityConfig
from visenc.experiments.envs.unity.demo import Demo
from visenc.experiments.envs.unity.frames import all_blank
from visenc.experiments.envs.unity.game import UnityGame

# One player shows all of it, and a blank camera is to be described, not refused.
_FOR_A_SURVEY = {"num_players": 1, "max_restarts": 0, "check_frames": False, "behavior": None, "team": None}


def survey_scene(config: UnityConfig, seed: int, steps: int) -> tuple[list[Sighting], list[str]]:
    """One sighting for each full name, and the names of the statistics that the scene sent."""
    drawn: set[tuple[str, str]] = set()

    def look(name: str, timestep: TimeStep) -> None:
        for camera in (sensor.spec.name for sensor in game.sensors(name) if sensor.is_camera):
            if not all_blank(timestep.observations[camera]):
                drawn.add((name, camera))

    with UnityGame(config.model_copy(update=_FOR_A_SURVEY), "train", seed) as game:
        sightings = survey_game(game, seed, steps, look)
    game.check_sensor_settings()
    for sighting in sightings:
        for sensor in game.sensors(sighting.name):
            sighting.warnings += sensor.warnings
            if sensor.is_camera and (sighting.name, sensor.spec.name) not in drawn:
                sighting.warnings.append(
                    f"'{sensor.spec.name}' showed one flat colour throughout. Is it rendering?"
                )
    return sightings, sorted(game.statistics.names)


def survey_demo(demo: Demo) -> Sighting:
    """A recording's counts, with views spread evenly over it."""
    sighting = Sighting(
        demo.behavior.name, demo.spec, {0}, decisions=len(demo.records), episodes=int(demo.done.sum())
    )
    for row in range(0, len(demo.records), max(len(demo.records) // Sighting.VIEWS, 1))[: Sighting.VIEWS]:
        observations = demo.observations(slice(row, row + 1))
        sighting.views.append({name: values[0] for name, values in observations.items()})
    sighting.warnings += [warning for sensor in demo.behavior.sensors for warning in sensor.warnings]
    return sighting
