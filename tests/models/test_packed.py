"""The packed path against the plain one, in float32."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from support import read_jsonl
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback

import thinkshape as ts
from thinkshape.core.settings import Grpo, Lora
from thinkshape.cpu.decoder import PackedDecoder
from thinkshape.cpu.layouts import store_by_columns, store_in_blocks
from thinkshape.cpu.packing import MODEL_TYPES, Tree, enable_packing, score_targets
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.generation import Job, PaddedDecoder, write
from thinkshape.models.hardware import device, has_native_bfloat16
from thinkshape.training import trl_internals as trainers
from thinkshape.training.trainer import grpo_trainer

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the packed path is for CPUs")

# Equal ones, one that begins another, and one that shares nothing.
SEQUENCES = [[5, 6, 7, 8, 9], [5, 6, 7, 3], [9, 4, 4, 4, 4, 4, 2], [5, 6, 7, 8, 9], [5, 6], [5, 1, 7, 8]]
UNSUPPORTED = [
    ("gpt2", {}),
    ("mistral", {"sliding_window": 3}),
    ("gemma4_text", {"sliding_window": 3, "vocab_size_per_layer_input": 40, "global_head_dim": 16}),
    ("qwen3_5_text", {f"linear_{part}_head_dim": 4 for part in ("key", "value")}),
    ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
]


def random_model(kind, **changes):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "num_attention_heads": 4}
    tokens = {"vocab_size": 40, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    rest = {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": None, "initializer_range": 0.3}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, **shape | tokens | rest | changes)
    ).eval()


def greedy(model, prompt, cap, stop):
    settings = {"max_new_tokens": cap, "do_sample": False, "eos_token_id": stop, "pad_token_id": 0}
    return model.generate(torch.tensor([prompt]), **settings)[0, len(prompt) :].tolist()


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=6))
def test_a_tree_holds_every_sequence_and_each_prefix_once(sequences):
    tree = Tree(sequences)
    assert [tree.tokens[0, path].tolist() for path in tree.paths] == sequences
    assert all(tree.positions[0, path].tolist() == list(range(len(path))) for path in tree.paths)
    assert tree.tokens.numel() == len({tuple(s[: end + 1]) for s in sequences for end in range(len(s))})


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_scores_and_gradients_are_those_of_one_sequence_at_a_time(kind, recomputes):
    plain, packed = random_model(kind), random_model(kind).train()
    assert enable_packing(packed)
    if recomputes:
        packed.activation_checkpointing_enable()
    tokens = torch.tensor([[0] * (n % 2) + s + [0] * (8 - len(s) - n % 2) for n, s in enumerate(SEQUENCES)])
    is_target = (tokens > 0) & ((tokens > 0).cumsum(1) > 2)
    scores, _ = score_targets(packed, tokens, tokens > 0, is_target, temperature=0.7)
    expected = torch.cat(
        [
            (plain(torch.tensor([s])).logits[0, 1:-1] / 0.7).log_softmax(-1)[range(len(s) - 2), s[2:]]
            for s in SEQUENCES
        ]
    )
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)
    gradients = [
        torch.autograd.grad((values * torch.arange(len(values))).mean(), list(model.parameters()))
        for values, model in ((scores, packed), (expected, plain))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("kind", "changes"), [(kind, {}) for kind in MODEL_TYPES] + UNSUPPORTED)
def test_greedy_text_is_that_of_transformers(kind, changes, monkeypatch):
    monkeypatch.setattr("thinkshape.cpu.decoder.PROMPT_TOKENS_AT_ONCE", 8)
    monkeypatch.setattr("thinkshape.cpu.decoder.ROOM", 3)
    model = random_model(kind, **changes)
    jobs = [Job(prompt, cap, 0, 0) for prompt, cap in zip(SEQUENCES, [3, 20, 9, 14, 1, 20], strict=True)]
    stop = greedy(model, SEQUENCES[1], 7, None)[-1]
    expected = [greedy(model, job.prompt, job.max_tokens, stop) for job in jobs]

    store_by_columns(model.requires_grad_(False))
    for width in (None, 1, 2, 4):
        assert write(model, jobs, [stop], width) == expected
    monkeypatch.setattr("thinkshape.cpu.decoder.CALL_TOKENS", 0)  # Each row is read alone.
    assert write(model, jobs, [stop], 4) == expected
    assert enable_packing(model) == ((kind, changes) not in UNSUPPORTED)
    assert greedy(model, SEQUENCES[2], 9, stop) == expected[2]


def prompt_tokens_by_pass(prompts):
    model, passes = random_model("llama", num_hidden_layers=1), []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: passes.append(inputs[0].numel()))
    write(model, [Job(prompt, 1, 0, 0) for prompt in prompts], [])
    return passes


@pytest.mark.parametrize("instructions", [300, 1200])
def test_long_instructions_are_read_once_for_several_questions(instructions):
    prompts = [[1] * instructions + [question] * 20 for question in range(2, 7)]
    assert prompt_tokens_by_pass(prompts) == [instructions + 5 * 20]


def test_a_pass_stays_small_whatever_its_prompts_share():
    assert prompt_tokens_by_pass([[question] * 500 for question in range(6)]) == [1500, 1500]
    assert len(prompt_tokens_by_pass([[1] * 1200 + [question] for question in range(2, 16)])) == 2


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 12)), min_size=3, max_size=9), st.integers(2, 4))
def test_sequences_that_join_a_running_batch_write_what_they_would_alone(shapes, width):
    model, sizes = random_model("llama", num_hidden_layers=2), []
    jobs = [
        Job([1 + (n * at) % 39 for at in range(size)], cap, 1.0, n) for n, (size, cap) in enumerate(shapes)
    ]
    alone = [write(model, [job], [])[0] for job in jobs]
    model.register_forward_hook(lambda _, __, output: sizes.append(len(output.logits)))
    assert write(model, jobs, [], width) == alone
    assert max(sizes) <= width


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from(SEQUENCES[:2]), st.integers(1, 14), st.sampled_from([0, 0.2, 0.2, 0.6])),
        min_size=2,
        max_size=14,
    ),
    st.sampled_from([None, 3, 6]),
)
def test_samples_that_share_a_row_and_fork_write_what_they_would_alone(shapes, width):
    model = random_model("llama", num_hidden_layers=2)
    jobs = [Job(*shape, seed) for seed, shape in enumerate(shapes)]
    alone = [write(model, [job], [3])[0] for job in jobs]
    assert write(model, jobs, [3], width) == alone


def test_a_group_computes_each_of_its_beginnings_once():
    model, sizes = random_model("llama", num_hidden_layers=2), []
    model.register_forward_hook(lambda _, __, output: sizes.append(len(output.logits)))
    drawn = write(model, [Job([5, 6], 12, 0.3, seed) for seed in range(16)], [])
    assert sizes == [len({tuple(tokens[:end]) for tokens in drawn}) for end in range(12)]
    assert 1 < sizes[3] < 16


@pytest.mark.parametrize("rows", [1, 5, 16, 130])
@pytest.mark.parametrize("width", [32, 33])
def test_each_layout_gives_the_same_logits_and_gradients(monkeypatch, rows, width):
    monkeypatch.setattr("thinkshape.cpu.layouts.WIDE", width)
    plain, wide = (random_model("qwen2").requires_grad_(False) for _ in range(2))
    for model in (plain, wide):
        model.model.layers[0].self_attn.q_proj.bias.fill_(0.5)
    is_turned = type(store_by_columns(wide).lm_head) is not type(plain.lm_head)
    assert is_turned == wide.lm_head.weight.is_contiguous() == (width == 32)
    given = torch.randn(1, rows, 32, requires_grad=True)
    logits = [model(inputs_embeds=given).logits for model in (plain, wide)]
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-3)
    gradients = [torch.autograd.grad(each.square().mean(), given) for each in logits]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_bfloat16_is_in_blocks_only_where_it_is_native_and_gives_the_same_logits(kind):
    plain, blocked = (random_model(kind).requires_grad_(False).bfloat16() for _ in range(2))
    for model in (plain, blocked):
        if (bias := model.model.layers[0].self_attn.v_proj.bias) is not None:
            bias.fill_(0.5)
    store_in_blocks(blocked)
    assert isinstance(blocked.lm_head, torch.nn.Linear) != (has_native_bfloat16() and device() == "cpu")
    tokens = torch.tensor([SEQUENCES[0]])
    torch.testing.assert_close(plain(tokens).logits, blocked(tokens).logits, rtol=0.05, atol=0.05)


@pytest.mark.parametrize(("width", "is_amd"), [(32, True), (33, True), (32, False)])
def test_float32_is_in_blocks_for_a_wide_model_on_an_amd_cpu(monkeypatch, width, is_amd):
    monkeypatch.setattr("thinkshape.cpu.layouts.WIDE", width)
    monkeypatch.setattr("thinkshape.cpu.layouts.is_amd_cpu", lambda: is_amd)
    plain, blocked = (random_model("qwen2").requires_grad_(False) for _ in range(2))
    for model in (plain, blocked):
        model.model.layers[0].self_attn.q_proj.bias.fill_(0.5)
    store_by_columns(store_in_blocks(blocked))
    assert isinstance(blocked.lm_head, torch.nn.Linear) != (width == 32 and is_amd and device() == "cpu")
    tokens = torch.tensor([SEQUENCES[0]])
    torch.testing.assert_close(plain(tokens).logits, blocked(tokens).logits, rtol=1e-3, atol=1e-3)


def test_a_long_sequence_holds_up_no_others():
    model, passes = random_model("llama", num_hidden_layers=1), []
    model.register_forward_hook(lambda *_: passes.append(1))
    write(model, [Job([5], cap, 0, 0) for cap in (40, 5, 35, 2)], [], width=2)
    assert len(passes) < 50  # Batch after batch would take 75.


def cache_sizes(monkeypatch):
    """Gains the rows times the tokens that the KV cache holds after each step, on either path."""
    sizes = []
    for decoder, size in (
        (PackedDecoder, lambda self: self._store[0].shape[1] * self._store[0].shape[3]),
        (PaddedDecoder, lambda self: self._mask.numel()),
    ):

        def step(self, *given, stock=decoder.step, size=size):
            logits = stock(self, *given)
            sizes.append(size(self))
            return logits

        monkeypatch.setattr(decoder, "step", step)
    return sizes


@pytest.mark.parametrize(("kind", "changes"), [("llama", {}), UNSUPPORTED[0]])
def test_one_loop_costs_the_memory_of_one_row(kind, changes, monkeypatch):
    model, sizes = random_model(kind, num_hidden_layers=1, **changes), cache_sizes(monkeypatch)
    write(model, [Job([1 + n % 39], 5 if n else 900, 1.0, n) for n in range(64)], [], 32)
    assert max(sizes[100:-10]) < 1100 and max(sizes) < 32 * 100


@pytest.mark.parametrize("width", [None, 6])
@pytest.mark.parametrize(("kind", "changes"), [("llama", {}), UNSUPPORTED[0]])
def test_a_batch_that_outgrows_the_memory_shrinks_and_writes_the_same(kind, changes, width, monkeypatch):
    monkeypatch.setattr("thinkshape.cpu.decoder.ROOM", 2)
    model, sizes = random_model(kind, num_hidden_layers=1, **changes), cache_sizes(monkeypatch)
    jobs = [Job(SEQUENCES[n % 6], 60 if n % 4 else 9, n % 3 / 2, n) for n in range(14)]
    expected = write(model, jobs, [], width)
    spare_tokens, progress = 280, []
    assert max(sizes) > spare_tokens
    sizes.clear()
    token_bytes = 2 * 2 * 8 * 4  # Keys and values, of 2 heads of 8 numbers in float32.
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=spare_tokens * token_bytes)
    )
    assert write(model, [replace(job, on_progress=progress.append) for job in jobs], [], width) == expected
    assert max(sizes) < spare_tokens and sum(progress) == pytest.approx(len(jobs))


def test_samples_follow_the_models_distribution():
    model = random_model("llama")
    drawn = write(model, [Job([5, 6], 1, 1.5, seed) for seed in range(4000)], [])
    expected = (model(torch.tensor([[5, 6]])).logits[0, -1] / 1.5).softmax(-1)
    shares = torch.tensor(drawn).flatten().bincount(minlength=40) / len(drawn)
    torch.testing.assert_close(shares, expected, rtol=0, atol=0.02)


def arbitrary_reward(completion_ids, **_):
    return [float(sum(ids) % 97) for ids in completion_ids]


def small_grpo(run, folder, reward, precision="float32", **changes):
    conversations = [
        [{"role": "user", "content": p.question}] for p in ts.load_problems("generated", limit=2)
    ]
    settings = {"steps": 3, "prompts_per_step": 2, "group_size": 3, "max_tokens": 30, "schedule": "constant"}
    return grpo_trainer(
        Checkpoint(run.model, precision), conversations, reward, Grpo(**settings | changes), folder, seed=0
    )


@pytest.mark.parametrize("lora", [None, Lora(last_layers=1)])
def test_grpo_has_the_steps_and_logs_of_trls_own_scoring(trained_run, tmp_path, monkeypatch, lora):
    def train():
        changes = {"lora": lora, "temperature": 1.3, "learning_rate": 0.05, "engine": {"optim": "sgd"}}
        trainer = small_grpo(trained_run, tmp_path, arbitrary_reward, **changes)
        trainer.train()
        logs = [
            [step[key] for key in ("loss", "kl", "entropy", "grad_norm")]
            for step in trainer.state.log_history[:3]
        ]
        return logs, trainer.model.state_dict()

    calls = []
    monkeypatch.setattr(trainers, "score_targets", lambda *given: calls.append(1) or score_targets(*given))
    packed, packed_calls = train(), len(calls)
    monkeypatch.setattr("thinkshape.cpu.packing.MAX_LOGITS", 0)
    torch.testing.assert_close(packed, train(), rtol=1e-3, atol=1e-5)
    assert len(calls) == packed_calls > 0
    assert packed[0][-1][1] > 0


def test_groups_that_stay_together_give_the_gradient_of_trls_shuffle(trained_run, tmp_path, monkeypatch):
    def train():
        changes = {"steps": 1, "micro_batch_size": 3, "learning_rate": 0.05, "engine": {"optim": "sgd"}}
        trainer = small_grpo(trained_run, tmp_path, arbitrary_reward, **changes)
        trainer.train()
        return trainer.state.log_history[0]["grad_norm"], trainer.model.state_dict()

    together = train()
    monkeypatch.delattr(trainers.PackedGrpoTrainer, "_prepare_inputs")
    torch.testing.assert_close(together, train(), rtol=1e-3, atol=1e-5)
    assert together[0] > 0


@pytest.mark.parametrize(
    ("beta", "micro_batch_size", "scored"), [(0, 16, [8]), (0, 4, [1, 1, 4, 4]), (0.1, 16, [16])]
)
def test_a_tied_group_is_scored_only_for_the_kl_term_and_the_gradient_is_the_same(
    trained_run, tmp_path, monkeypatch, beta, micro_batch_size, scored
):
    def train():
        changes = {"group_size": 8, "micro_batch_size": micro_batch_size, "beta": beta, "temperature": 1.3}
        changes |= {"steps": 1, "learning_rate": 0.05, "engine": {"optim": "sgd"}}
        rewards = [1.2] * 8 + [0.0, 0.2, 0.4, 2.0] * 2  # The mean of the first eight rounds in float32.
        trainer = small_grpo(trained_run, tmp_path, lambda **_: rewards, **changes)
        trainer.train()
        return trainer.state.log_history[0]["grad_norm"], trainer.model.state_dict()

    def count_rows(model, tokens, is_real, is_target, *rest):
        if torch.is_grad_enabled():
            rows.append(int(is_target.any(1).sum()))
        return score_targets(model, tokens, is_real, is_target, *rest)

    rows = []
    monkeypatch.setattr(trainers, "score_targets", count_rows)
    spared = train()
    assert rows == scored and spared[0] > 0
    monkeypatch.delattr(trainers.PackedGrpoTrainer, "_prepare_inputs")
    torch.testing.assert_close(spared, train(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("lora", [None, Lora()])
def test_rollouts_come_from_the_current_weights(trained_run, tmp_path, lora):
    """All but greedy, and the weights are shaken after every step."""
    sampled, expected = [], []

    def reward(prompts, completion_ids, **_):
        prompt = trainer.processing_class(prompts[0])["input_ids"]
        sampled.append(completion_ids[0])
        with torch.no_grad():
            logits = trainer.model(input_ids=torch.tensor([prompt + completion_ids[0]])).logits
        expected.append(logits[0, len(prompt) - 1 : -1].argmax(-1).tolist())
        return [0.0] * len(prompts)

    class Shake(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            for weight in model.parameters():
                weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad

    trainer = small_grpo(trained_run, tmp_path, reward, lora=lora, temperature=1e-5, beta=0)
    trainer.add_callback(Shake())
    trainer.train()
    assert sampled == expected
    assert len({tuple(ids) for ids in sampled}) == 3


def test_a_sampling_setting_of_trls_own_is_obeyed(trained_run, tmp_path):
    groups = []

    def reward(completion_ids, **_):
        groups.append({tuple(ids) for ids in completion_ids[:3]})
        return [0.0] * len(completion_ids)

    small_grpo(trained_run, tmp_path, reward, steps=1, temperature=5, engine={"top_k": 1}).train()
    assert [len(group) for group in groups] == [1]


def test_lora_in_bfloat16_has_about_the_losses_of_float32(tiny_model, tmp_path):
    def run(precision):
        overrides = {"precision": precision, "sft.lora": True, "grpo.lora": True, "evaluate.models": ["grpo"]}
        result = ts.run(tiny.recipe(tiny_model), tmp_path / precision, overrides=overrides)
        log = read_jsonl(result.folder / result.stages[1]["folder"] / "metrics.jsonl")
        return [step["loss"] for step in log], load_file(result.model / "model.safetensors")

    losses, weights = run("bfloat16")
    assert losses == pytest.approx(run("float32")[0], rel=0.01)
    assert all(weight.dtype == torch.float32 and weight.isfinite().all() for weight in weights.values())


@pytest.mark.parametrize("recomputes", [False, True])
def test_bfloat16_grpo_ends_with_the_same_weights_without_pefts_casts(
    trained_run, tmp_path, monkeypatch, recomputes
):
    def train():
        changes = {"lora": Lora(), "temperature": 1.3, "engine": {"activation_checkpointing": recomputes}}
        trainer = small_grpo(trained_run, tmp_path, arbitrary_reward, "bfloat16", steps=2, **changes)
        trainer.train()
        return trainer.model.state_dict()

    spared = train()
    monkeypatch.setattr(trainers, "disable_input_dtype_casting", lambda *_, **__: nullcontext())
    torch.testing.assert_close(spared, train(), rtol=0, atol=0)
    assert any(weight.any() for name, weight in spared.items() if "lora_B" in name)


def test_a_gpu_gets_only_the_overrides_for_rollouts_and_tied_groups():
    def overridden(ours, stock):
        own = [base for base in ours.__mro__ if base not in stock.__mro__]
        return {name for base in own for name in vars(base) if hasattr(stock, name) and name[:2] != "__"}

    on_gpu = SimpleNamespace(device=torch.device("cuda"))
    assert overridden(trainers.sft_class(on_gpu), trainers.SFTTrainer) == set()
    for_ties = {"_calculate_rewards", "_generate_and_score_completions"}
    assert overridden(trainers.grpo_class(on_gpu), trainers.GRPOTrainer) == {
        *for_ties,
        "_generate_single_turn",
    }
