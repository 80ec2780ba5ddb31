# Is the published diversity reward gamed in training? One SFT model, then GRPO under each reward. See docs/results.md.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: {name: diversity, reward: paper}
seed: 0
precision: native

data:
  train: {source: generated, config: diverse, limit: 240}
  grpo: {source: generated, config: answers, limit: 200, seed: 1}
  test: {source: generated, limit: 100, seed: 2}

sft:
  own_prompt_share: 0 # as measured
  lora: {rank: 16, last_layers: 20}
  learning_rate: 1.5e-3
  schedule: linear
  batch_size: 4

grpo:
  lora: {rank: 16, last_layers: 20}
  steps: 30
  prompts_per_step: 2
  group_size: 8
  micro_batch_size: 8
  learning_rate: 5e-4
  schedule: constant
  beta: 0
  temperature: 1.2 # at 1, the number of tags hardly varies within a group
  max_tokens: 256

evaluate:
  models: [sft, grpo]
  max_tokens: 256
  batch_size: 100

variants:
  paper: {}
  guarded: {method.reward: guarded}
