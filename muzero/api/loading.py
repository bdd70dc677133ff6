"""Opening an agent. An exported one must open quickly, so a run's needs are imported only for a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from muzero.api.agent import Agent
from muzero.config import Config
from muzero.config.layers import Layer, as_layer, stack
from muzero.envs.open_spiel_env import PREFIX, OpenSpielEnv
from muzero.errors import InputError
from muzero.runs import bundles
from muzero.runs.run_dir import holds_run
from muzero.runs.trust import require_trust

if TYPE_CHECKING:
    from muzero.api.saved import Factory, PathLike


def load(
    run_dir: PathLike,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    temperature: float | None = None,
    env: str | Factory | None = None,
    trust: bool = False,
) -> Agent:
    """An export's agent; or a run's, from its `best` or `latest` weights or those kept of a training step.

    `env` names the run's env again, or is the factory that it was trained with. `trust` allows the code that
    a run from someone else names. An export needs neither.
    """
    folder = Path(run_dir).expanduser()
    if not (folder / bundles.NAME).is_file() or holds_run(folder):
        from muzero.api.run_agent import load_run

        return load_run(run_dir, checkpoint, simulations, temperature, env, trust)
    if checkpoint != "best":
        raise InputError(f"{folder} is an export, which has only one set of weights, and no '{checkpoint}'.")
    config, spec, weights = bundles.read_bundle(folder)
    changes = acting_changes(config, simulations, temperature)
    if not config.env.id.startswith(PREFIX):
        changes["env.id"] = ""  # it is never to be made
    config = stack(as_layer(config), Layer(changes))
    if not config.env.id:
        return Agent(config, spec, weights)
    require_trust(folder, config, trust, named_again=config.plug_ins)  # a game's parameters may name a file
    return Agent(config, spec, weights, OpenSpielEnv(config.env))


def acting_changes(config: Config, simulations: int | None, temperature: float | None) -> dict[str, Any]:
    if simulations is not None and not config.searches:
        raise InputError(f"{config.algorithm} does not search, so it takes no simulations.")
    changes = {"evaluation.simulations": simulations, "evaluation.temperature": temperature}
    return {key: value for key, value in changes.items() if value is not None}
