"""Writes docs/tasks.md and its pictures, and that of docs/cameras.md: `python docs/tasks_page.py`.

The prose is here. Settings, sensors and actions are read from the tasks, and the scores are played anew.
"""

import io
import itertools
import re
from pathlib import Path

import numba
import numpy as np
from PIL import Image

from visenc.experiments.configuration.arena_presets import arena_preset, shipped_tasks
from visenc.experiments.envs.arena.players import make_players
from visenc.experiments.envs.controllers import RandomController, ScriptedController
from visenc.experiments.envs.interface import fresh_arrays
from visenc.experiments.envs.make import make_env
from visenc.experiments.envs.pictures import draw_observation
from visenc.gym import gymnasium_id

PAGE = Path(__file__).with_name("tasks.md")
EPISODES = 1000
PANEL_SIZE = 168

INTRODUCTION = f"""\
# Tasks

<!-- Made by `python docs/tasks_page.py`, which holds the text. -->

These are the tasks of [the arena](arena.md), visenc's built-in simulator. Try one with [`visenc play seek`](play.md),
train on it with `visenc train env=arena/seek`, or use it in another library through [Gymnasium](gymnasium.md).
Change a setting by its name under `env.task`, as in `env.task.size=20`.

{{index}}

- **Pictures** show the default camera, the rays, and a map, which no agent sees. Every task also has
  [depth, segmentation and a view from above](cameras.md).
- **A step** is one decision of the agent. A *tick* is one step of the physics, and a decision lasts several.
- **Moves** are, in order: none, forward, back, turn right, turn left and, where there are seven, strafe left and right.
  The three branches of `soccer` and `hide_and_seek` are those of Unity's soccer: forward or back, strafe right or left,
  and turn left or right, each with "none" first.
- **Settings** marked *sampled* can differ between episodes, through
  [parameters and curricula](aids.md#parameters-and-curricula). [The arena](arena.md) lists the sensors' settings.
- **Scores** are means over {EPISODES:,} test worlds, one episode in each, with the default settings. The *scripted*
  player reads the world's true state, and reports show its score as the ceiling. The *random* player picks any allowed
  action. In a team game the score is that of team 0. Scores of trained agents are in [findings](findings.md).

`push_block`, `hallway` and `pyramids` have the actions, rewards, time limits, decision periods and turn rates of
Unity's examples. Their rooms and physics are our own, so scores do not carry over to Unity's scenes."""

# For each task: its goal in a few words, its description, its rewards, and what each of its settings is.
TASKS = {
    "seek": (
        "reach the green ball",
        "Reach the green ball in a square room. Red balls end the episode too, and obstacles stand in the way.",
        "+1 for the green ball and -1 for a red one, which both end the episode; -0.01 a step",
        {"size": "the room's side", "bad": "red balls", "obstacles": "crates and pillars"},
    ),
    "push_block": (
        "push a block to a wall",
        """Push the block into the strip along one wall. The rays of Unity's PushBlock span 180 degrees, which no camera
can match, so here both sensors span less and reach across the room, and the wall behind the goal is marked too. These
settings give the rays of Unity's scene instead:

```sh
visenc train env=arena/push_block arm=rays env.rays.per_direction=3 env.rays.field_of_view=180 \\
  env.rays.view_range=12 env.rays.radius=0.49 env.rays.stacks=3
```""",
        "+5 for the block in the strip, which ends the episode; -1/5000 a tick",
        {"block_scale": "the block's side"},
    ),
    "hallway": (
        "remember a symbol",
        """See a symbol, then pick the matching goal out of its sight. The vector holds the share of time that has
passed.

This tests memory, but in an open hall an agent can use its position instead. A camera agent without memory learnt to
walk along the left or right wall depending on the symbol, and won 93% of its episodes. So the hall has a gate, before
the goals come into view, that puts the agent back in the middle. Unity's Hallway has none.""",
        "+1 for the right goal and -0.1 for the wrong one, which both end the episode; -1/3000 a tick",
        {"gate": "whether the hall has the gate"},
    ),
    "track": (
        "drive a winding road",
        "Drive a generated road to its finish. The two actions are throttle and steering.",
        "+0.2 for each segment; +1 for the finish and -0.5 for a barrier, which both end the episode",
        {"segments": "pieces of road"},
    ),
    "switches": (
        "use the right tool on each switch",
        """Turn every switch on. Each kind of switch answers only to its own tool, and three wrong tools end the
episode. The first branch is the move. The second is no tool, or the tool of a kind, and the tools are masked unless a
switch is in reach.""",
        "+1 for turning a switch on and -1 for turning it off; -0.002 a step",
        {"kinds": "kinds of switch, and so of tool", "count": "switches in a world"},
    ),
    "ramp": (
        "climb to a ball by a detour",
        "Reach the ball on one of two platforms, by a ramp that starts away from it.",
        "+1 for the ball, which ends the episode; +0.5 for climbing, lost again on the way down; -0.002 a step",
        {"head_start": "the share of the way to the ramp's top at which the agent starts"},
    ),
    "pyramids": (
        "explore for a rare reward",
        """Press a switch, knock over the pyramid that then appears in another place, and touch its gold brick. The
vector says whether the switch is on, and holds the agent's velocity.""",
        "+2 for the brick, which ends the episode; -1/5000 a tick",
        {"rooms": "rooms along each side"},
    ),
    "clutter": (
        "recognise a pattern among look-alikes",
        """Touch a crate whose pattern is a dark diamond. Every crate has a random colour, size and heading, and 3x3
cells on each face, of which four are dark. A decoy has any of the 125 other such patterns. So depth and mean colour say
nothing, rays and [segmentation](cameras.md) are told the answer, and a colour camera has to recognise the pattern at
any distance and angle. Variation leaves the patterns alone. Touching the nearest crate succeeds one time in six.
The room must have 12 square units of floor for each crate, or one could stand on the agent.""",
        "+1 for a target and -0.25 for a decoy, which both end the episode; -0.005 a step",
        {
            "size": "the room's side",
            "targets": "crates with the diamond",
            "decoys": "crates with other patterns",
        },
    ),
    "soccer": (
        "score against another team",
        """This has the actions and rewards of Unity's SoccerTwos, on a smaller pitch of our own: 18 by 12 units, with
goals 7 wide and slanted corners, in which the ball cannot lodge. A player kicks the ball by running into it. A game
that reaches the time limit is cut off, and is a draw. Success is a win. Both teams see their own goal in green
(`own_goal`) and the other in magenta (`other_goal`), under the same light, so one policy can play both.""",
        "a goal ends the game, and pays the share of time left to the scoring group and -1 to the other",
        {
            "players": "in each team",
            "ball_touch": "a player earns 0.2 times this for each step in which it touches the ball",
        },
    ),
    "crew_push": (
        "push heavy blocks together",
        """This follows Unity's cooperative PushBlock. Small, medium and large blocks, from one to four in all, must
reach the strip along one wall. They move only while one, two or three agents touch them and push the same way. Success
is clearing all blocks. With `env.task.small=0`, no agent can earn anything alone.""",
        "+1, +2 or +3 to the group for a small, medium or large block, and the last ends the episode; -0.001 a step",
        {
            "small": "blocks that need one pusher",
            "medium": "blocks that need two",
            "large": "blocks that need three",
        },
    ),
    "hide_and_seek": (
        "stay out of sight, or find the hiders",
        """This follows Baker et al. (2019), without ramps, grabbing or locking. Doors join four rooms in a ring, and
boxes can be pushed. During the preparation, the seekers cannot move and their sensors show nothing. After it, a hider
is seen if its centre is within a seeker's cone, with no wall or box between. The vector holds the shares of the
preparation and of the episode that are left. The last step ends the game; it is not cut off. The team with the positive
return wins, which is its success. **The share of time hidden is (1 + the hiders' return) / 2.** A scripted seeker
follows only a hider that it sees, and otherwise walks round the rooms.""",
        "after the preparation, +1/60 a step to the hiders if none is seen, else -1/60; the opposite to the seekers",
        {
            "hiders": "agents in team 0",
            "seekers": "agents in team 1",
            "boxes": "boxes to push",
            "preparation": "the share of the episode before the seekers start",
            "sight_degrees": "the cone in which a seeker finds a hider, whatever its sensors cover",
        },
    ),
}
BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "to under"}
SCORE_TABLE = re.compile(r"^\| (?:Player|Team 0) \|.*\n(?:\|.*\n)+", re.MULTILINE)


def page(scores: list[str]) -> str:
    """The whole of docs/tasks.md, given each task's table of scores."""
    assert sorted(TASKS) == shipped_tasks(), "Describe every task in TASKS."
    index, sections = [], []
    for (name, (goal, text, rewards, meanings)), table in zip(TASKS.items(), scores, strict=True):
        config = arena_preset(name, {"eval_worlds": 1})
        players = make_players(config, "test")
        task, teams = players.task, getattr(players.task, "teams", ())
        agents = " against ".join(str(team.size) for team in teams) or "1"
        index.append([f"[`{name}`](#{name})", goal, agents, f"`{gymnasium_id(name)}`"])
        sensors = ", ".join(
            f"`{key}` {'x'.join(map(str, sensor.spec.stored_shape))}"
            for key, sensor in players.sensors.items()
            if not sensor.on_request
        )
        sizes = zip(task.full_names, teams, strict=True) if teams else ()
        facts = {
            "Teams": " and ".join(f"`{full}` ({team.size} agents)" for full, team in sizes),
            "Rewards": rewards,
            "Actions": f"{_actions(task.actions)}, every {task.motion.ticks} ticks",
            "Sensors": f"{sensors}; they see {config.field_of_view:g} degrees wide and {config.view_range:g} units far",
            "Ray tags": ", ".join(f"`{tag}`" for tag in task.tags),
        }
        sections += [
            f"## `{name}`",
            f"![{name} as the camera and the rays see it, and from above](figures/tasks/{name}.png)",
            text,
            "\n".join(f"- **{key}:** {value}." for key, value in facts.items() if value),
            _settings(task, {"max_steps": "the most steps in an episode", **meanings}),
            table.rstrip(),
        ]
    overview = _table(["Task", "Goal", "Agents", "Gymnasium id"], index)
    return "\n\n".join([INTRODUCTION.format(index=overview), *sections]) + "\n"


def _actions(spec) -> str:
    if spec.continuous:
        return f"{spec.continuous} numbers from -1 to 1"
    if len(spec.branches) == 1:
        return f"one of {spec.choices} moves"
    *first, last = spec.branches
    return f"{len(spec.branches)} branches, with {', '.join(map(str, first))} and {last} choices"


def _settings(task, meanings: dict[str, str]) -> str:
    rows = []
    for key, schema in type(task).model_json_schema()["properties"].items():
        allowed = " ".join(f"{word} {schema[bound]:g}" for bound, word in BOUNDS.items() if bound in schema)
        value = getattr(task, key)
        default = str(value).lower() if isinstance(value, bool) else f"{value:g}"
        rows.append(
            [f"`{key}`", default, (allowed or "true or false") + ", sampled" * (key in task.variable)]
        )
        rows[-1].append(meanings[key])
    return _table(["Setting", "Default", "Values", "Meaning"], rows)


def _table(header: list[str], rows: list[list[str]], numbers: int = 0) -> str:
    """The last `numbers` columns are set to the right."""
    rule = "|" + "---|" * (len(header) - numbers) + "--:|" * numbers
    head, *body = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([head, rule, *body])


def score_table(name: str) -> str:
    """Plays the scripted and the random player, in a game of two teams each against each."""
    rivals = len(getattr(make_players(arena_preset(name, {}), "test").task, "teams", ())) > 1
    rows = []
    for players in itertools.product(("scripted", "random"), repeat=1 + rivals):
        config = arena_preset(name, {"eval_worlds": EPISODES} | ({"others": players[1]} if rivals else {}))
        env = make_env(config, "test", 0)
        player = (
            ScriptedController(env) if players[0] == "scripted" else RandomController(env.spec.actions, 0)
        )
        total, length, success, draws = _first_episodes(env, player).mean(axis=1)
        rows.append([*players, f"{total:.2f}", f"{length:.0f}", f"{success:.1%}", *[f"{draws:.1%}"] * rivals])
    who = ["Team 0", "Team 1"] if rivals else ["Player"]
    return _table([*who, "Return", "Steps", "Success", *["Draws"] * rivals], rows, 3 + rivals)


def _first_episodes(env, player):
    """Return, length, success and draw of each agent's first episode, so that short ones count no more."""
    total, length, success, draw = scores = np.zeros((4, env.num_agents))
    running, sink = np.ones(env.num_agents, bool), fresh_arrays(())
    timestep = env.reset(sink)
    while running.any():
        timestep = env.step(player.act(timestep), sink)
        length += running
        if endings := timestep.endings:
            first = running[endings.agents]
            agents = endings.agents[first]
            total[agents] += endings.reward[first]
            success[agents], running[agents] = endings.success[first], False
            draw[agents] = endings.result is not None and endings.result[first] == 0.5
        total += timestep.reward * running
    return scores


def picture(name: str) -> bytes:
    """The most colourful view of those that the script has early in some training worlds."""
    env = make_env(arena_preset(name, {"num_worlds": 32}), "train", 0)
    shown = [sensor for sensor in env.spec.sensors if sensor.kind != "vector"]
    sink, best = fresh_arrays(shown), (-np.inf, None)
    timestep = env.reset(sink)
    for _ in range(30):
        frames = timestep.observations["camera"]
        # Hues of vivid things, each counted once it fills a few pixels, so that one near wall does not win.
        hsv = np.asarray(Image.fromarray(np.concatenate(frames)).convert("HSV")).reshape(len(frames), -1, 3)
        counts = ((hsv[..., :1] // 16 == np.arange(16)) & (hsv[..., 1:2] > 140)).sum(axis=1)
        colours = counts.clip(0, 25).sum(axis=1) - counts.sum(axis=1).clip(250) / 10
        fan = timestep.observations[shown[-1].name].reshape(len(frames), shown[-1].rays.rays, -1)
        colours[np.median(fan[..., -1], axis=1) < 0.15] -= 100  # such short rays cannot be told apart
        if colours[row := colours.argmax()] > best[0]:
            seen = {key: values[row] for key, values in timestep.observations.items()}
            best = colours[row], draw_observation(shown, seen, env.draw_map(row, PANEL_SIZE), PANEL_SIZE)
        timestep = env.step(env.scripted_actions(), sink)
    content = io.BytesIO()
    best[1].save(content, "PNG", optimize=True)
    return content.getvalue()


def cameras_picture() -> bytes:
    """For cameras.md: one moment through the three modes, from the agent's eye and from above."""
    settings = {"num_worlds": 4, "camera": {"height": 96, "width": 96}, "variation": {"distractors": 4}}
    env = make_env(arena_preset("seek", settings), "train", 0)
    cameras = [sensor for sensor in env.spec.offered if sensor.kind == "image"]
    seen = {name: frames[-1] for name, frames in env.reset(fresh_arrays(cameras)).observations.items()}
    rows = [draw_observation(cameras[first : first + 3], seen, None, 288) for first in (0, 3)]
    content = io.BytesIO()
    Image.fromarray(np.concatenate(rows)).save(content, "PNG", optimize=True)
    return content.getvalue()


if __name__ == "__main__":
    numba.set_num_threads(1)
    (folder := PAGE.parent / "figures" / "tasks").mkdir(exist_ok=True)
    for task_name in TASKS:
        (folder / f"{task_name}.png").write_bytes(picture(task_name))
    (folder.parent / "cameras.png").write_bytes(cameras_picture())
    PAGE.write_text(page([score_table(name) for name in TASKS]), encoding="utf-8")
