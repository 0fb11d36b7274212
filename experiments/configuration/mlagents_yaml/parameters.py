"""A trainer YAML's `environment_parameters`: numbers, samplers and curricula."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from visenc.errors import VisencError, suggest
from visenc.experiments.configuration.mlagents_yaml.document import (
    Tree,
    number,
    section,
    switch,
    text,
    whole,
    word,
)
from visenc.experiments.envs.parameters import SAMPLERS

_CRITERIA: dict[str, Callable[[Any, str], Any]] = {
    "behavior": text,
    "measure": word,
    "threshold": number,
    "min_lesson_length": whole,
    "signal_smoothing": switch,
    "require_reset": switch,
}


def watched_behaviors(node: Any) -> list[str]:
    """The behaviours that the criteria of any lesson name."""
    return [name for lessons in _curricula(node).values() for name in _watched(lessons)]


def read_parameters(
    node: Any, behavior: str | None, among: Sequence[str] | None = None
) -> tuple[Tree, Tree, dict[str, str]]:
    """Each parameter's value, the lessons that follow `behavior`, and the keys without effect.

    The value of a curriculum is its last lesson's, so that is the world in which a run is scored.
    `among` lists all behaviours that are trained, if there are several.
    """
    values: Tree = {}
    own: Tree = {}
    notes: dict[str, str] = {}
    curricula = _curricula(node)
    for name, given in section(node, "environment_parameters").items():
        where = f"environment_parameters.{name}"
        if (lessons := curricula.get(name)) is None:
            values[name] = _value(given, where)
            continue
        owner = (
            next((other for other in _watched(lessons) if other in among), among[0]) if among else behavior
        )
        for criteria in (lesson.get("completion_criteria", {}) for lesson in lessons):
            if (other := criteria.pop("behavior", owner)) != owner and owner is not None:
                if criteria.get("measure") != "progress":
                    raise VisencError(
                        f"{where} waits for the reward of {other}, but {_why(other, owner, among)}."
                    )
                notes[f"{where}: behavior {other}"] = f"its lessons follow the progress of {owner}"
        values[name] = lessons[-1]["value"]
        if (
            len(lessons) > 1 and owner == behavior
        ):  # a dumped configuration.yaml has one lesson for a constant
            own[name] = lessons
    return values, own, notes


def _curricula(node: Any) -> dict[str, list[Tree]]:
    curricula = {}
    for name, given in section(node, "environment_parameters").items():
        if isinstance(given, dict) and "curriculum" in given:
            _check_keys(given, ["curriculum"], f"environment_parameters.{name}")
            listed, key = given["curriculum"], f"environment_parameters.{name}.curriculum"
            if not isinstance(listed, list) or not listed:
                raise VisencError(f"{key} should be a list of lessons, each starting with '- name:'.")
            curricula[name] = [_lesson(lesson, f"{key}[{index}]") for index, lesson in enumerate(listed)]
            curricula[name][-1].pop("completion_criteria", None)
    return curricula


def _watched(lessons: list[Tree]) -> list[str]:
    """Those whose reward counts come first, since another's progress can stand in but not its reward."""
    criteria = [lesson.get("completion_criteria", {}) for lesson in lessons]
    criteria.sort(key=lambda each: each.get("measure") == "progress")
    return [each["behavior"] for each in criteria if "behavior" in each]


def _why(other: str, owner: str, among: Sequence[str] | None) -> str:
    if among is None:
        return f"{owner} is trained"
    if other in among:
        return f"also for that of {owner}. All lessons of a parameter must follow one behaviour"
    return "that is not trained"


def _lesson(node: Any, where: str) -> Tree:
    given = section(node, where)
    _check_keys(given, ["name", "value", "completion_criteria"], where)
    lesson = {
        "name": text(given.get("name") or "", where),
        "value": _value(given.get("value"), f"{where}.value"),
    }
    if criteria := section(given.get("completion_criteria"), where := f"{where}.completion_criteria"):
        _check_keys(criteria, _CRITERIA, where)
        lesson["completion_criteria"] = {
            key: _CRITERIA[key](value, f"{where}.{key}") for key, value in criteria.items()
        }
    return lesson


def _value(given: Any, where: str) -> Any:
    return _sampler(given, where) if isinstance(given, dict) else number(given, where)


def _check_keys(given: Tree, known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            raise VisencError(f"{where} has an unknown key '{key}'. {suggest(str(key), known)}")


def _sampler(given: Tree, where: str) -> Tree:
    _check_keys(given, ["sampler_type", "sampler_parameters"], where)
    kind = word(given.get("sampler_type"), f"{where}.sampler_type")
    if kind not in SAMPLERS:
        raise VisencError(f"{where} has an unknown sampler '{kind}'. {suggest(kind, SAMPLERS)}")
    sampler: Tree = {"sampler_type": kind}
    for key, value in section(given.get("sampler_parameters"), f"{where}.sampler_parameters").items():
        if key != "intervals":
            sampler[key] = (whole if key == "seed" else number)(value, f"{where}.{key}")
        elif isinstance(value, list) and all(isinstance(pair, list) for pair in value):
            sampler[key] = [[number(end, f"{where}.intervals") for end in pair] for pair in value]
        else:
            raise VisencError(f"{where}.intervals should be a list of pairs, such as [[7, 10], [15, 20]].")
    return sampler
