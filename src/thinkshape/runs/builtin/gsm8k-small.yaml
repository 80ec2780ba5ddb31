# The same model on real problems: 2,000 from GSM8K to train, 200 to test.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method:
  name: graph
  reward: guarded
seed: 0

data: # for local copies: --set data.train=FILE --set "data.test={source: FILE, limit: 200}"
  train: {source: openai/gsm8k, config: main, split: train, limit: 2000}
  test: {source: openai/gsm8k, config: main, split: test, limit: 200}

teacher: rules

sft:
  own_prompt_share: 0 # as measured
  lora: {rank: 16, last_layers: 10}
  learning_rate: 1.5e-3
  schedule: linear
  batch_size: 8
  engine: {train_sampling_strategy: group_by_length}

grpo:
  lora: {rank: 16, last_layers: 10}
  steps: 3
  prompts_per_step: 4
  group_size: 4
  learning_rate: 3e-5
  schedule: constant
  max_tokens: 256

evaluate:
  max_tokens: 256
  batch_size: 50
