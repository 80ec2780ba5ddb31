"""About how much memory a process needs to generate or to train, from the model's shapes alone."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from thinkshape.core.settings import Grpo, Hardware, Training
from thinkshape.cpu.hardware import has_int8
from thinkshape.cpu.packing import MAX_LOGITS
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.generation import CACHE_SHARE, ROLLOUT_WIDTH, cached_numbers
from thinkshape.models.machine import Machine
from thinkshape.models.vllm import ASLEEP_BYTES, KEPT_ENGINES, SHARE, SHARE_OF_ROOM

LIBRARIES, VLLM_ITSELF = 2**30, 3 * 2**29  # What each takes with no model.
FLOAT32, FOUR_BITS = 4, 0.53  # Bytes a number. The second includes the scales.
# Sharded training gathers about a billion weights at a time, and their gradients.
GATHERED = 10**9


class Memory(NamedTuple):
    """Bytes in one process. It needs `least` whatever happens, and `most` if every text reaches its cap.

    `ram` is what all processes need outside the GPUs.
    """

    least: int
    most: int
    limit: int
    ram: int = 0

    @property
    def may_fit(self) -> bool:
        return self.least <= self.limit


class Lengths(NamedTuple):
    """Of the longest sequence: what it is sure to reach, and what it may."""

    least: int
    most: int


@dataclass(frozen=True)
class Weights:
    """A model with the shapes of `checkpoint`. Whether bfloat16 keeps what it has learnt (`rounds_well`) is
    None until it is trained."""

    checkpoint: Checkpoint
    rounds_well: bool | None

    def frozen(self, size: int, linear_size: float | None = None) -> int:
        """`linear_size` is for the weights of linear layers but the head, where they are quantised."""
        model = self.checkpoint
        if published := getattr(model.config, "quantization_config", None):
            bits = published.get("bits") or (8 if published.get("quant_method") == "fp8" else 4)
            return int(model.parameter_count * bits // 8)
        linear = sum(math.prod(shape) for name, shape in model.linear_layers.items() if name != "lm_head")
        return int(linear * (linear_size or size) + (model.parameter_count - linear) * size)

    def cache(self, tokens: int, size: int) -> int:
        return tokens * cached_numbers(self.checkpoint.text_config) * size

    def in_vllm(self, gpus: int, length: int, size: int) -> int:
        """On each GPU, with the model spread as widely as its heads allow, and one sequence."""
        spread = math.gcd(gpus, getattr(self.checkpoint.text_config, "num_attention_heads", 1))
        return VLLM_ITSELF + (self.frozen(size) + self.cache(length, size)) // spread

    def batch_cache(self, sequences: int, length: int, size: int, free: int) -> int:
        """A batch narrows to fit the memory, down to one sequence."""
        # Sampling holds a few copies of each row's logits.
        one = self.cache(length, size) + 6 * FLOAT32 * self.checkpoint.text_config.vocab_size * bool(length)
        return max(min(sequences * one, int(free * CACHE_SHARE)), one)


@dataclass(frozen=True)
class Place:
    """Where a model runs, and the precision that the recipe asks for. The models `beside` it stay loaded."""

    machine: Machine
    hardware: Hardware
    precision: str
    beside: Sequence[Weights] = ()
    sleeping_engines: int = 0

    @property
    def taken(self) -> int:
        """Before the model is loaded."""
        others = sum(each.frozen(self.number_sizes(each)[0]) for each in self.beside)
        asleep = min(self.sleeping_engines, KEPT_ENGINES) * self.machine.uses_vllm(self.hardware)
        return LIBRARIES + others + asleep * ASLEEP_BYTES

    def number_sizes(self, model: Weights) -> tuple[int, int]:
        """Bytes a number, at least and at most: a model that is still to be trained may need float32."""
        if self.machine.precision(self.precision) == "float32" or model.rounds_well is False:
            return FLOAT32, FLOAT32
        return 2, 2 if model.rounds_well else FLOAT32


def generation_memory(model: Weights, place: Place, sequences: int, lengths: Lengths) -> Memory:
    machine, (small, large) = place.machine, place.number_sizes(model)
    limit = machine.memory_of_each(1)
    if machine.uses_vllm(place.hardware):
        gpus, others = machine.processes(place.hardware), place.taken - LIBRARIES
        least = int((model.in_vllm(gpus, lengths.least, small) + others) / SHARE)
        most = int((model.in_vllm(gpus, lengths.most, large) + others) / SHARE)
        if least <= limit or place.hardware.vllm != "auto":  # Or our own loop takes over.
            return Memory(least, max(most, int(SHARE * limit)), limit)  # It takes its share, needed or not.
    least, most, while_rounding = model.frozen(small), model.frozen(large), 0
    if place.precision == "int8" and machine.is_here and has_int8():
        layers = model.checkpoint.linear_layers
        # The head is rounded too, and leaves behind the embeddings that it may be tied to.
        head = math.prod(layers.get("lm_head", [0]))
        is_tied = getattr(model.checkpoint.config, "tie_word_embeddings", False)
        least = most = model.frozen(small, 1) + head - (0 if is_tied else head * small)
        while_rounding = 2 * FLOAT32 * max(map(math.prod, layers.values()), default=0)
    cache = model.batch_cache(sequences, lengths.most, large, limit - place.taken - most)
    least += model.cache(lengths.least, small)
    return Memory(place.taken + least, place.taken + most + max(cache, while_rounding), limit)


def training_memory(
    model: Weights, place: Place, settings: Training, lengths: Lengths, validated: int = 0
) -> Memory:
    """`validated` is the longest sequence that validation may write."""
    small, large = (TrainingProcess(model, place, settings, at_most) for at_most in (False, True))
    least = min(each.least(lengths) for each in (small, large))
    most = max(each.most(lengths.most, validated) for each in (small, large))
    # The model is saved from float32 weights, beside those that it began with.
    ram = model.checkpoint.parameter_count * (FLOAT32 + 2) + small.offloads * small.trained * 4 * FLOAT32
    return Memory(least, max(least, most), small.limit, ram)


class TrainingProcess:
    """The parts of one process's memory. With `at_most`, in the larger number format that it may have."""

    def __init__(self, model: Weights, place: Place, settings: Training, at_most: bool = False) -> None:
        from thinkshape.training.config import follows_saved_precision, read_switch  # It imports PEFT.

        machine, hardware = place.machine, place.hardware
        computed = model if follows_saved_precision(settings) else replace(model, rounds_well=True)
        self._size = place.number_sizes(computed)[at_most]
        self._model, self._machine, self._hardware, self._taken = model, machine, hardware, place.taken
        self._settings, self._config = settings, model.checkpoint.text_config
        self._engine = {key: read_switch(value) for key, value in settings.engine.items()}
        self._processes = machine.processes(hardware)
        self._strategy = hardware.strategy if self._processes > 1 else "alone"
        self._shards = self._processes if self._strategy in ("fsdp", "zero3") else 1
        self._parameters = model.checkpoint.parameter_count
        self._micro_batch = settings.micro_batch(min(self._processes, settings.sequences_per_step))
        self._has_kl = isinstance(settings, Grpo) and settings.beta > 0
        self.limit = machine.memory_of_each(self._processes)
        self.offloads = hardware.offload and self._strategy == "zero3"
        self.trained = self._adapter_count() if settings.lora else self._parameters

    def least(self, lengths: Lengths) -> int:
        """A run is stopped by this figure, so it counts only what is sure. A pass is the rough part of the
        estimate, and counts by half. On a CPU its rows are not padded, so only one of them counts."""
        settings, on_gpu, length = self._settings, self._machine.gpus > 0, lengths.least
        is_grpo = isinstance(settings, Grpo)
        # In a full-size run, some rollout of a model that thinks reaches the cap that the user chose.
        if isinstance(settings, Grpo) and settings.max_tokens and on_gpu and self._model.checkpoint.thinks:
            length = lengths.most
        activations = self._activations(self._micro_batch if on_gpu else 1, length) // 2
        return self._peak(activations, length if is_grpo else 0, sequences=1, vllm_takes=0)

    def most(self, length: int, validated: int) -> int:
        generated, sequences = validated, ROLLOUT_WIDTH
        if isinstance(self._settings, Grpo):
            generated = max(length, validated)
            sequences = min(sequences, self._settings.sequences_per_step // self._processes)
        vllm_takes = int(SHARE_OF_ROOM * self.room_for_vllm()) + self._gathered_for_vllm()
        return self._peak(self._activations(self._micro_batch, length), generated, sequences, vllm_takes)

    def _peak(self, activations: int, generated: int, sequences: int, vllm_takes: int) -> int:
        """Passes and generation take turns."""
        passes, generation = max(self._gradients() + activations, self._reference_pass()), 0
        if generated and self._generates_with_vllm(generated):
            passes, generation = passes + self._vllm_in_passes(), max(self._in_vllm(generated), vllm_takes)
        elif generated:
            generation = self._own_generation(sequences, generated)
        return self._states() + max(passes, generation)

    def _generates_with_vllm(self, longest: int) -> bool:
        if "use_vllm" in self._engine:
            return bool(self._engine["use_vllm"])
        return self._machine.uses_vllm(self._hardware) and self.has_room_for_vllm(longest)

    def has_room_for_vllm(self, longest: int) -> bool:
        """Under `auto`, it gives way if it does not fit, and our own loop would need less."""
        room = max(self.limit - self._states(), self._own_generation(1, longest))
        return self._hardware.vllm != "auto" or self._in_vllm(longest) <= room

    def room_for_vllm(self) -> int:
        return self.limit - self._states() - self._gathered_for_vllm()

    def _states(self) -> int:
        """What stays from one step to the next."""
        lora, is_zero3 = self._settings.lora, self._strategy == "zero3"
        optimiser = str(self._engine.get("optim", "adamw_torch"))
        moments = 2 * FLOAT32 if optimiser in ("adamw_torch", "adamw_torch_fused") else 2
        weight = self._size if is_zero3 else FLOAT32
        # ZeRO-3 also keeps a float32 copy and the gradients, and DDP a buffer to exchange those in.
        extra = {"zero3": FLOAT32 + self._size, "ddp": FLOAT32}.get(self._strategy, 0)
        each = weight * (1 + self._has_kl) + (0 if self.offloads else moments + extra)
        frozen = self._model.frozen(self._size, FOUR_BITS if lora.bits else None) if lora else 0
        return self._taken + (frozen + self.trained * each) // self._shards

    def _gradients(self) -> int:
        return 0 if self._strategy == "zero3" else self.trained * FLOAT32 // self._shards

    def _casts(self) -> int:
        """Autocast holds a bfloat16 copy of each float32 weight that trains."""
        return self.trained * self._size if self._size < FLOAT32 and self._shards == 1 else 0

    def _activations(self, rows: int, length: int) -> int:
        settings, config, size = self._settings, self._config, self._size
        hidden, heads = config.hidden_size, getattr(config, "num_attention_heads", 0)
        queries = heads * (getattr(config, "head_dim", None) or hidden // max(heads, 1))
        depth = getattr(config, "num_hidden_layers", 1)
        layers = min((settings.lora and settings.lora.last_layers) or math.inf, depth)
        # What one layer keeps of a token for the backward pass. The norms keep float32 in any case.
        mlp = getattr(config, "intermediate_size", None)
        mlp = mlp if isinstance(mlp, int) else 4 * hidden
        layer = (1.3 + size / 2) * (12 * hidden + 8 * queries + 5 * mlp)
        layer += heads * length * (FLOAT32 + size) * (settings.attention_kernel == "eager")
        # Between layers, numbers are in the format of the embeddings.
        between = hidden * (size if settings.lora or self._shards > 1 else FLOAT32)
        recomputes = self._engine.get("activation_checkpointing", self._machine.gpus > 0)
        kept = layers * between + layer if recomputes else layers * layer
        mask = length * (1 + size)
        logits = rows * length * config.vocab_size
        # On a CPU, the packed path holds the logits twice, and TRL's tiles about three times.
        each = size if self._machine.gpus else FLOAT32 * (2 if logits <= MAX_LOGITS else 3)
        head = min(logits, MAX_LOGITS) * each
        head += 0 if settings.lora else config.vocab_size * hidden * FLOAT32
        gathered = min(self._parameters, GATHERED) * (size + FLOAT32) * (self._shards > 1)
        return int(rows * length * (kept + mask)) + head + gathered + self._casts()

    def _reference_pass(self) -> int:
        """TRL shards the reference model as one piece, which FSDP gathers into a buffer and copies out."""
        is_whole = self._has_kl and self._strategy == "fsdp" and not self._settings.lora
        return 2 * self._parameters * self._size * is_whole

    def _own_generation(self, sequences: int, length: int) -> int:
        """For rollouts, ZeRO-3 gathers the whole model."""
        gathers = isinstance(self._settings, Grpo) and self._engine.get("ds3_gather_for_generation", True)
        weights = self._parameters * self._size if gathers and self._strategy == "zero3" else self._casts()
        free = self.limit - self._states() - weights
        return weights + self._model.batch_cache(sequences, length, self._size, free)

    def _in_vllm(self, length: int) -> int:
        """A recipe that sets `use_vllm` itself gets TRL's defaults: 30% of the GPU, and no sleep."""
        engine = self._engine
        if engine.get("vllm_mode") == "server":
            return 0
        needed = self._model.in_vllm(self._processes, length, self._size) / SHARE_OF_ROOM
        share = float(engine.get("vllm_gpu_memory_utilization", 0.3 if "use_vllm" in engine else 0))
        return int(max(needed, share * self.limit)) + self._gathered_for_vllm()

    def _vllm_in_passes(self) -> int:
        engine = self._engine
        sleeps = engine.get("vllm_enable_sleep_mode", "use_vllm" not in engine)
        return ASLEEP_BYTES if sleeps else self._in_vllm(0)

    def _gathered_for_vllm(self) -> int:
        """To merge LoRA into vLLM's weights, ZeRO-3 gathers the whole model."""
        return self._parameters * self._size if self._strategy == "zero3" and self._settings.lora else 0

    def _adapter_count(self) -> int:
        lora = self._settings.lora
        assert lora
        frozen = lora.frozen_modules(self._config.num_hidden_layers)
        ends = tuple(f".{name}" for name in lora.modules or ())
        return sum(
            lora.rank * sum(shape)
            for name, shape in self._model.checkpoint.linear_layers.items()
            if (f".{name}".endswith(ends) if ends else name != "lm_head")
            and not (frozen and re.fullmatch(frozen, name))
        )
