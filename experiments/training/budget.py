"""How much of a run is left, and the schedules that follow from it."""

from dataclasses import dataclass

from visenc.errors import VisencError
from visenc.experiments.training.config import BudgetConfig, Schedule


@dataclass
class Spent:
    steps: int = 0  # decisions that were learnt from
    updates: int = 0  # gradient steps
    episodes: int = 0
    simulate_seconds: float = 0.0
    act_seconds: float = 0.0
    update_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        """Training alone: start-up, compiling, checkpoints and evaluation do not count."""
        return self.simulate_seconds + self.act_seconds + self.update_seconds


class Budget:
    """A budget in FLOPs is the number of steps that it buys, so both are met to the step."""

    def __init__(self, config: BudgetConfig, flops_per_step: int) -> None:
        self.seconds = config.seconds
        self.steps = int(config.flops // flops_per_step) if config.flops else config.steps
        if self.steps == 0:
            raise VisencError(
                f"budget.flops={config.flops:g} buys no step: one costs {flops_per_step:,} FLOPs."
            )

    def progress(self, spent: Spent) -> float:
        if self.seconds:
            return min(spent.seconds / self.seconds, 1.0)
        assert self.steps
        return spent.steps / self.steps

    def next_rollout(self, spent: Spent, buffer_size: int) -> int:
        """Steps to collect next; 0 once the budget is spent."""
        if self.steps:
            return min(buffer_size, self.steps - spent.steps)
        return buffer_size if self.progress(spent) < 1 else 0


def scheduled(schedule: Schedule, start: float, end: float, progress: float) -> float:
    """A linear schedule falls towards `end`; one that starts lower stays where it is."""
    return start if schedule == "constant" else start + (min(start, end) - start) * progress
