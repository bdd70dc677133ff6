"""What every algorithm's trainer has: a model, its optimiser, and their state."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from muzero.agents.models import make_model, make_plan
from muzero.agents.muzero.extra_losses import ExtraLosses
from muzero.config import Config
from muzero.learning.cpu import prepare_cpu
from muzero.learning.optimizers import Optimizer
from muzero.networks.encoders import arrays_of, learned
from muzero.ops.sampling import draw_seed
from muzero.records import Array, EnvSpec, Priorities, State, Weights

_SLOWEST_STATISTICS = 1e-3


class Trainer(ABC):
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, device: str) -> None:
        self._settings, self._device = config.learner, torch.device(device)
        prepare_cpu(config.learner.threads)
        seed = draw_seed(rng)
        torch.default_generator.manual_seed(
            seed
        )  # torch.manual_seed would seed every GPU of the caller's too
        if self._device.type == "cuda":
            torch.backends.cudnn.deterministic = True
            with torch.cuda.device(self._device):
                torch.cuda.manual_seed(seed)
        self.model: Any = make_model(config, spec).to(self._device)
        self.extra_losses = ExtraLosses(config.learner.extra_losses, self.model.latent_shape).to(self._device)
        parameters = dict([*self.model.named_parameters(), *self.extra_losses.named_parameters()])
        self.optimizer = Optimizer(parameters, self.model.hidden_weights(), config.learner)
        self._plan = make_plan(config, spec)
        self.notices = [f"Actors run plain torch for {self._plan.refusals}."] if self._plan.refusals else []
        self._starts_trained = bool(config.init_from)
        self.step = 0
        self.recorded: dict[int, dict[str, Array]] = {}  # gradients by step, until they are taken

    @abstractmethod
    def update(self, batches: list[Any]) -> list[tuple[Priorities, dict[str, float]]]: ...

    def weights(self) -> Weights:
        return Weights(self.step, self.model.arrays(), self._plan)

    def gradients(self) -> dict[str, Array]:
        return {name: each.cpu().numpy().copy() for name, each in self.optimizer.named_gradients().items()}

    def start_from(self, arrays: dict[str, Array]) -> None:
        self.model.load_arrays(self.model.arrays() | learned(arrays))

    def state_dict(self) -> State:
        on_gpu = self._device.type == "cuda"
        return {
            **({"cuda_rng": torch.cuda.get_rng_state(self._device).numpy()} if on_gpu else {}),
            "step": self.step,
            "model": self.model.arrays(),
            **({"extra_losses": heads} if (heads := arrays_of(self.extra_losses)) else {}),
            "optimizer": self.optimizer.state_dict(),
            "torch_rng": torch.get_rng_state().numpy(),
        }

    def load_state_dict(self, state: State) -> None:
        self.step = state["step"]
        self.model.load_arrays(state["model"])
        heads = {name: torch.tensor(array) for name, array in state.get("extra_losses", {}).items()}
        self.extra_losses.load_state_dict(heads, strict=False)  # a resume may add a loss, or drop one
        self.optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(torch.tensor(state["torch_rng"]))
        if self._device.type == "cuda" and "cuda_rng" in state:
            torch.cuda.set_rng_state(torch.tensor(state["cuda_rng"]), self._device)

    def _statistics_rate(self, readings: int) -> float:
        """Statistics are running means, and then moving ones. Trained weights rely on theirs."""
        return _SLOWEST_STATISTICS if self._starts_trained else max(1 / (readings + 1), _SLOWEST_STATISTICS)
