"""A recipe's steps, spread over a cluster's GPUs."""

import math
from dataclasses import dataclass

from thinkshape.runs.recipe import Recipe


@dataclass(frozen=True)
class Cluster:
    """`gpus` are those of one node."""

    nodes: int
    gpus: int

    @property
    def size(self) -> int:
        return self.nodes * self.gpus


def fitted(recipe: Recipe, cluster: Cluster) -> Recipe:
    """verl gives every GPU the same number of sequences, so a step grows to the next size that allows it."""
    sft, grpo = recipe.sft, recipe.grpo
    if sft:
        sft = sft.model_copy(update={"batch_size": _next_multiple(sft.batch_size, cluster.size)})
    if grpo:
        unit = cluster.size // math.gcd(cluster.size, grpo.group_size)
        grpo = grpo.model_copy(update={"prompts_per_step": _next_multiple(grpo.prompts_per_step, unit)})
    return recipe.model_copy(update={"sft": sft, "grpo": grpo})


def _next_multiple(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit
