model: ../base
method:
  name: graph
seed: 0
precision: float32
trust_remote_code: false
data:
  train:
    source: generated
    limit: 4
  test:
  - source: generated
    limit: 3
teacher: rules
sft:
  learning_rate: 0.005
  schedule: cosine
  warmup: 0.05
  micro_batch_size: 4
  save_minutes: 5.0
  engine: {}
  epochs: 1.0
  batch_size: 2
  max_tokens: 8192
  overlong: stop
grpo:
  learning_rate: 1e-06
  schedule: cosine
  warmup: 0.0
  micro_batch_size: 4
  save_minutes: 5.0
  engine: {}
  steps: 2
  prompts_per_step: 2
  group_size: 2
  beta: 0.04
  temperature: 1.0
  max_tokens: 8
  patience: 10
evaluate:
  max_tokens: 8
  temperature: 0.0
  batch_size: 32
  models:
  - base
  - sft
  - grpo
