"""A critic that also reads the rays. The actor never does."""

from visenc.encoders.fusion import Fusion
from visenc.experiments.training.aids.interface import Aid, Workshop
from visenc.experiments.training.aids.networks import dense_flops
from visenc.experiments.training.aids.teacher import teacher_sensors


class RayCritic(Aid):
    name, joins_policy = "ray_critic", True

    def __init__(self, workshop: Workshop) -> None:
        super().__init__()
        config, network = workshop.config, workshop.config.network
        self.sensors = teacher_sensors(config.arm, workshop.env)
        self.privileged = f"{', '.join(s.name for s in self.sensors)} for its critic, while it learnt"
        self.informant = Fusion(
            self.sensors, config.encoders, network.hidden_units, network.normalize, config.seed, self.name
        )
        mixing = 6 * network.hidden_units**2  # the two layers that join them to the critic's features
        self.flops_per_step = (1 + 3 * config.trainer.workload.learnt) * (
            dense_flops(self.informant) + mixing
        )
