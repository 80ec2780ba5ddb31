"""From a recipe to its stages. All that can be checked without loading weights is checked here."""

from thinkshape.pipeline.plan.data_stages import annotate_stage, filter_stage
from thinkshape.pipeline.plan.evaluation_stages import evaluation_stages
from thinkshape.pipeline.plan.setup import Setup
from thinkshape.pipeline.plan.training_stages import grpo_stage, sft_stage
from thinkshape.runs.recipe import Recipe
from thinkshape.runs.store import Stage, Store


class Plan:
    def __init__(self, recipe: Recipe, store: Store) -> None:
        self.setup = setup = Setup(recipe, store)
        self.stages: list[Stage] = []
        if recipe.sft:
            annotated = annotate_stage(setup)
            setup.trained["sft"] = sft_stage(setup, recipe.sft, annotated)
            self.stages += [annotated, setup.trained["sft"]]
        if recipe.grpo:
            filtered = filter_stage(setup, recipe.filter, recipe.grpo) if recipe.filter else None
            setup.trained["grpo"] = grpo_stage(setup, recipe.grpo, filtered)
            self.stages += filter(None, [filtered, setup.trained["grpo"]])
        self.evaluations = evaluation_stages(setup, recipe.evaluate) if recipe.evaluate else {}
        self.stages += self.evaluations.values()
