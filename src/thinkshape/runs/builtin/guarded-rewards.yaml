# Does GRPO under each guarded reward, with its structure term on, raise accuracy and keep the structure?
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: graph
seed: 0
precision: float32

data:
  train: {source: generated, limit: 200}
  grpo: {source: generated, config: answers, limit: 600, seed: 1}
  test: {source: generated, limit: 300, seed: 4}

sft:
  own_prompt_share: 0 # as measured
  lora: {rank: 16, last_layers: 20}
  learning_rate: 1.5e-3
  schedule: linear
  batch_size: 4

grpo:
  lora: {rank: 16, last_layers: 20}
  steps: 45
  prompts_per_step: 8
  group_size: 8
  micro_batch_size: 16
  learning_rate: 4e-4
  schedule: linear
  beta: 0
  max_tokens: 128

evaluate:
  models: [sft, grpo]
  max_tokens: 256
  batch_size: 100

variants:
  graph: {}
  diversity:
    method: diversity
    data.train: {source: generated, config: diverse, limit: 560} # from 240, SFT gets too few right for GRPO to build on
    grpo.steps: 36
    grpo.group_size: 6
    grpo.max_tokens: 192
