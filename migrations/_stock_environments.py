"""The environments that gym and gymnasium register themselves. Any other id is the user's."""

import re

_STOCK = re.compile(
    r"(Acrobot|Ant|BipedalWalker(Hardcore)?|Blackjack|CarRacing|CartPole|CliffWalking(Slippery)?"
    r"|FrozenLake(8x8)?|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum"
    r"|(LunarLander|MountainCar)(Continuous)?|Pendulum|Pusher|Reacher|Swimmer|Taxi|Walker2d"
    r"|(ale_py:)?(ALE/[\w-]+|[\w-]+(NoFrameskip|Deterministic))|(phys2d|tabular)/\w+"
    r"|GymV2\dEnvironment)-v\d+"
)


def is_stock_environment(env: object) -> bool:
    return isinstance(env, str) and bool(_STOCK.fullmatch(env))
