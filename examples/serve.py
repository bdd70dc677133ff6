"""An exported agent behind Ray Serve. Requests that arrive together are searched together.

    pip install 'ray[serve]'
    serve run examples.serve:build folder=exported
    curl localhost:8000 --json '{"observation": [10, 5]}'

A request may also have `action_mask`. For an agent with memory, it names its `episode`, and the last has
`"done": true`. That memory is in one replica, so keep to one for such an agent.
"""

import asyncio

from ray import serve
from starlette.responses import JSONResponse

import muzero


@serve.deployment(max_ongoing_requests=256)
class Decider:
    def __init__(self, folder):
        self.agent = muzero.load(folder)
        assert self.agent.policy  # search is loaded now, and not during the first request

    async def __call__(self, request):
        try:
            body = await request.json()
        except ValueError:
            body = None
        if not (isinstance(body, dict) and "observation" in body):
            return JSONResponse({"error": 'Send JSON with an "observation".'}, 400)
        answer = await self.decide(body)
        return JSONResponse(answer, 400 if "error" in answer else 200)

    @serve.batch(max_batch_size=256, batch_wait_timeout_s=0.002)
    async def decide(self, bodies):
        return await asyncio.to_thread(self.answers, bodies)

    def answers(self, bodies):
        # A request that names no episode is one of its own.
        episodes = [str(body["episode"]) if "episode" in body else object() for body in bodies]
        try:
            actions = self.agent.act_batch([body["observation"] for body in bodies], bodies, episodes)
        except muzero.InputError as error:
            if len(bodies) == 1:
                return [{"error": str(error)}]
            return [self.answers([body])[0] for body in bodies]  # one bad request must not fail the rest
        self.agent.reset(
            [name for name, body in zip(episodes, bodies) if body.get("done") or "episode" not in body]
        )
        return [{"action": action} for action in actions.tolist()]


def build(arguments):
    return Decider.bind(arguments["folder"])
