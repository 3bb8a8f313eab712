"""Each target takes any bytes, and raises only if the parser under it is at fault.

No script is ever executed, and no connection is made.
"""

from tests.fuzz import agent, files, gateway, mail, messages, owner, secrets

SEEDS = {
    target: seeds
    for part in (messages, mail, files, owner, secrets, gateway, agent)
    for target, seeds in part.SEEDS.items()
}
TARGETS = {target.__name__: target for target in SEEDS}


def seeds(name):
    return [seed if isinstance(seed, bytes) else seed.encode() for seed in SEEDS[TARGETS[name]]]
