"""What an arm's teacher reads, and the run that trains one."""

from visenc.encoders.specs import SensorSpec
from visenc.errors import VisencError
from visenc.experiments.inference.arms import select_sensors
from visenc.experiments.runs.aid_config import AidsConfig, TeacherConfig
from visenc.experiments.runs.config import ArmConfig, BudgetConfig, FileLoggerConfig, RunConfig
from visenc.experiments.runs.extensions import earlier_configs
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.training.aids.auxiliary import Auxiliary
from visenc.experiments.training.aids.interface import RunContext
from visenc.targets import locate


def teacher_sensors(context: RunContext, teacher: TeacherConfig) -> tuple[SensorSpec, ...]:
    """The sensors that `arm.teacher.sensors` names, in the environment's order."""
    arm = ArmConfig(name=context.config.arm.name, sensors=teacher.sensors)
    sensors = select_sensors(arm, context.env.spec.sensors, context.env.spec.on_request)
    context.env.check_sensors(sensors)
    return sensors


def teacher_folder(config: RunConfig) -> RunFolder:
    """`arm.teacher.run`, or else the folder `teacher` inside the student's."""
    assert config.arm.teacher
    return RunFolder(config.arm.teacher.run or RunFolder.of(config).path / "teacher")


def _first_budget(config: RunConfig) -> BudgetConfig:
    """All of an extension goes to the student, whose teacher stays what it was."""
    folder = RunFolder.of(config)
    stored = [folder.config()] if folder.awaits_extension(config) else []
    return [*earlier_configs(folder), *stored, config][0].budget


def _without_auxiliary_losses(aids: AidsConfig) -> AidsConfig:
    """They train an image encoder, so they are for the student alone."""
    dropped = {
        name
        for name, settings in (aids.model_extra or {}).items()
        if issubclass(locate(settings, object, f"aids.{name}")[0], Auxiliary)
    }
    return AidsConfig(**{name: settings for name, settings in aids if name not in dropped})


def untrained_teacher(config: RunConfig) -> RunConfig | None:
    """The run that has to finish before this one can start, if there is one. It lies in this one's folder."""
    teacher = config.arm.teacher
    if teacher is None or teacher.method != "distill" or teacher.run:
        return None
    folder, budget = teacher_folder(config), _first_budget(config)
    part = {unit: teacher.share * amount for unit, amount in budget.model_dump(exclude_none=True).items()}
    if budget.steps:  # whole rollouts, so that teacher and student together make a plain run's updates
        rollout = config.trainer.rollout_size
        part["steps"] = max(round(part["steps"] / rollout), 1) * rollout
        shorter = min(part["steps"], budget.steps - part["steps"])
        if config.trainer.kind == "sac" and shorter <= config.trainer.buffer_init_steps:
            raise VisencError(
                f"Teacher and student each need more than trainer.buffer_init_steps of the {budget}."
            )
        if part["steps"] >= budget.steps:
            raise VisencError(
                f"A teacher would take all of the {budget}. Raise them, or lower arm.teacher.share."
            )
    arm = ArmConfig(name="teacher", sensors=teacher.sensors, optional=config.arm.optional)
    changes = {
        "arm": arm,
        "aids": config.aids if arm.may_read("image") else _without_auxiliary_losses(config.aids),
        "budget": budget.model_copy(update=part),
        "logger": FileLoggerConfig(kind="local"),
        "clip": False,
        "extend": False,
        "init_from": None,  # those weights are for the student's sensors
        "run_dir": str(folder.path),
    }
    wanted = config.model_copy(update=changes)
    # Also when it is finished: it is opened with trust, so it must be the very run that these settings ask for.
    return None if (folder.check(wanted) or {}).get("status") == "finished" else wanted
