# Does GRPO beat its SFT start? SFT to its plateau on 100 worked problems, then GRPO on others, with answers only.
model: HuggingFaceTB/SmolLM2-135M-Instruct
# GRPO scales each group's rewards, so the small terms would rank a group of wrong answers as hard as accuracy does.
method: {name: graph, weights: {length: 0, graph: 0}}
seed: 0
precision: float32

data:
  train: {source: generated, limit: 100}
  grpo: {source: generated, config: answers, limit: 4000, seed: 1}
  validation: {source: generated, split: validation, limit: 200}
  test: {source: generated, limit: 500, seed: 3}

validation: {max_tokens: 128, batch_size: 100}

sft:
  own_prompt_share: 0 # as measured
  lora: {rank: 16, last_layers: 20}
  epochs: 8
  learning_rate: 1.5e-3
  schedule: linear
  batch_size: 4

grpo:
  lora: {rank: 16, last_layers: 20}
  steps: 140
  prompts_per_step: 12
  group_size: 8
  micro_batch_size: 32
  learning_rate: 3e-4
  schedule: linear
  beta: 0
  temperature: 1.2
  max_tokens: 128

evaluate:
  models: [sft, grpo]
  max_tokens: 128
  batch_size: 100

variants:
  graph: {}
  plain: {method: {name: plain, weights: {length: 0}}}
