"""A network as ONNX files that take an env's own observations."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from muzero.agents.actor_critic.model import ActorCritic
from muzero.exports.preprocessing import Preprocess
from muzero.networks.encoders import Network
from muzero.ops.seats import by_seat
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE


class InitialStep(nn.Module):
    def __init__(self, model: Network, preprocess: list[Preprocess], inputs: list[str]) -> None:
        super().__init__()
        self.model: Any = model
        self.preprocess, self.inputs = nn.ModuleList(preprocess), inputs
        state = [] if isinstance(model, ActorCritic) else ["state"]
        self.outputs = ["policy", "value", *state, *["next_memory"] * ("memory" in inputs)]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, model = dict(zip(self.inputs, tensors)), self.model
        parts = [each(given[str(each.input)], given.get("player")) for each in self.preprocess]
        frames = torch.cat([part.flatten(1) for part in parts], 1).unflatten(1, model.input_shape)
        state, outputs = model.initial(frames, given.get("past_actions"))
        carried = []
        if model.core:
            state, outputs, *carried = model.recall(state, given["memory"])
        policy = outputs[:, LOGITS : LOGITS + model.policy.out_features]
        if isinstance(model, ActorCritic):
            return policy, model.value.raw(outputs[:, VALUE]), *carried
        return policy, _numbers(model, outputs)[:, VALUE], state, *carried


class RecurrentStep(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.inputs = model, ["state", "action"]
        self.outputs = [
            "policy",
            "value",
            "next_state",
            "reward",
            "discount",
            *["chance"] * bool(model.chance),
            *["trust", "action_value"] * bool(model.trust),
        ]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        state, outputs = self.model.imagine(*tensors)
        end = LOGITS + self.model.policy.out_features
        numbers = _numbers(self.model, outputs)
        columns = outputs[:, LOGITS:end], numbers[:, VALUE], state, numbers[:, REWARD], numbers[:, DISCOUNT]
        chance = [outputs[:, end:]] if self.model.chance else []
        hedge = self.model.hedge(*tensors) if self.model.trust else ()
        return *columns, *chance, *(each[:, 0] for each in hedge)


def _numbers(model: Any, outputs: Tensor) -> Tensor:
    """The reward, the discount and the value on axis 1; and then the seats, if there are any."""
    seats = model.spec.seats
    return by_seat(outputs, model.spec.num_actions, seats) if seats else outputs


def as_onnx(step: Any, examples: list[Tensor]) -> bytes:
    """`step` names its `inputs` and `outputs`. The examples' first axis, the batch's, must not be 1."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # all about torch's own insides
        program = torch.onnx.export(
            step.eval(),
            tuple(examples),
            input_names=step.inputs,
            output_names=step.outputs,
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():  # stack traces, with this machine's paths
        node.metadata_props.clear()
    return program.model_proto.SerializeToString()
