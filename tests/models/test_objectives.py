"""What the trainers optimise, against the same quantities computed with plain torch."""

import statistics

import pytest
import tiny
import torch
from support import read_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import thinkshape as ts
from thinkshape.core.settings import Grpo
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.training.trainer import grpo_trainer


def log_probabilities(model, prompt, completion):
    logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(completion)), completion]


def papers_loss(policy, sampler, reference, groups, beta):
    sequence_losses, clipped = [], 0
    for prompt, samples in groups:
        rewards = [reward for _, reward in samples]
        for completion, reward in samples:
            advantage = (reward - statistics.mean(rewards)) / statistics.stdev(rewards)
            now = log_probabilities(policy, prompt, completion)
            with torch.no_grad():
                then, frozen = (
                    log_probabilities(model, prompt, completion) for model in (sampler, reference)
                )
            ratio = (now - then).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            kl = (frozen - now).exp() - (frozen - now) - 1
            sequence_losses.append(-(gain - beta * kl).mean())
            clipped += int((gain != ratio * advantage).sum())
    return torch.stack(sequence_losses).mean(), clipped


def test_grpo_loss_and_gradient_equal_the_papers_objective(trained_run, tmp_path):
    """The second pass over one batch of samples, so that the ratio, the clip and the KL term all matter."""
    folder, sampled, seen = trained_run.model, {}, []
    conversations = [
        [{"role": "user", "content": p.question}] for p in ts.load_problems("generated", limit=2)
    ]

    def reward(completion_ids, index, **_):
        rewards = [float(sum(ids) % 97) for ids in completion_ids]
        for place, ids, value in zip(index, completion_ids, rewards, strict=True):
            sampled.setdefault(place, []).append((ids, value))
        return rewards

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            seen.append(
                {
                    name: (p.detach().cpu().clone(), p.grad.cpu().clone())
                    for name, p in model.named_parameters()
                }
            )

    settings = Grpo(
        steps=2,
        prompts_per_step=2,
        group_size=4,
        micro_batch_size=2,
        max_tokens=90,
        beta=0.3,
        learning_rate=2e-3,
        engine={"num_iterations": 2, "max_grad_norm": 0},
    )
    trainer = grpo_trainer(Checkpoint(folder, "float32"), conversations, reward, settings, tmp_path, seed=0)
    trainer.add_callback(Watch())
    trainer.train()

    start, policy = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    policy.load_state_dict({name: weight for name, (weight, _) in seen[1].items()})
    tokenizer = AutoTokenizer.from_pretrained(folder)
    groups = [
        (
            tokenizer.apply_chat_template(conversations[place], add_generation_prompt=True)["input_ids"],
            samples,
        )
        for place, samples in sampled.items()
    ]
    loss, clipped = papers_loss(policy, start, start, groups, beta=0.3)
    loss.backward()

    assert clipped and len({len(ids) for _, samples in groups for ids, _ in samples}) > 2
    assert trainer.state.log_history[1]["loss"] == pytest.approx(loss.item(), rel=1e-3)
    for name, parameter in policy.named_parameters():
        torch.testing.assert_close(seen[1][name][1], parameter.grad, rtol=1e-3, atol=1e-5)


def test_sft_loss_is_the_mean_over_target_tokens(tiny_model, tmp_path):
    recipe = tiny.recipe(tiny_model, sft={"batch_size": 16, "own_prompt_share": 0}, grpo=None, evaluate=None)
    annotated, trained = (tmp_path / stage["folder"] for stage in ts.run(recipe, tmp_path).stages)

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_model),
        AutoTokenizer.from_pretrained(tiny_model),
    )
    values = []
    for row in read_jsonl(annotated / "rows.jsonl"):
        *messages, target = row["messages"]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        completion = tokenizer.encode(target["content"] + "<|end|>", add_special_tokens=False)
        values.append(log_probabilities(model, prompt, completion))

    (step,) = read_jsonl(trained / "metrics.jsonl")
    assert step["loss"] == pytest.approx(-torch.cat(values).mean().item(), rel=1e-5)
