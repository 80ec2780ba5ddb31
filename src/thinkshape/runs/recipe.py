"""The schema of a recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from thinkshape.core.settings import Count, Generation, Grpo, Settings, Sft

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Component(Settings):
    """A method or a verifier. The keys beside `name` go to its constructor."""

    model_config = ConfigDict(extra="allow")
    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Source(Settings):
    source: str
    name: str | None = None
    config: str | None = None
    split: str | None = None
    limit: Count | None = None
    seed: Seed | None = None
    kind: Literal["math", "choice"] | None = None
    columns: dict[str, str] | None = None


class Data(Settings):
    train: Source | None = None
    grpo: Source | None = None
    test: list[Source] = Field(default=[])


class Evaluate(Generation):
    models: list[Literal["base", "sft", "grpo"]] = Field(default=["base", "sft", "grpo"], min_length=1)


class Recipe(Settings):
    model: str
    method: Component
    verifier: Component | None = None
    seed: Seed = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    trust_remote_code: bool = False
    data: Data
    teacher: Literal["rules"] = "rules"
    sft: Sft | None = None
    grpo: Grpo | None = None
    evaluate: Evaluate | None = None

    @model_validator(mode="after")
    def _stages_have_their_inputs(self) -> Self:
        if not (self.sft or self.grpo or self.evaluate):
            raise ValueError("there is nothing to do. Add `sft`, `grpo` or `evaluate`")
        if self.sft and not self.data.train:
            raise ValueError("`sft` needs problems with worked solutions. Add `data.train`")
        if self.grpo and not (self.data.grpo or self.data.train):
            raise ValueError("`grpo` needs problems. Add `data.train` or `data.grpo`")
        if self.evaluate and not self.data.test:
            raise ValueError("`evaluate` needs problems. Add `data.test`")
        if self.evaluate and not any(name == "base" or getattr(self, name) for name in self.evaluate.models):
            raise ValueError("`evaluate.models` names no model that this recipe trains. Add `base`")
        return self
