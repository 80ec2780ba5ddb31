# DiScO on R1-Distill-Qwen-32B, with the published settings. It needs large GPUs.
# docs/papers.md says which values are the paper's and which are our reading.
model: deepseek-ai/DeepSeek-R1-Distill-Qwen-32B
method: {name: diversity, reward: paper}
seed: 0
hardware: {processes: all, strategy: zero3, offload: true}

data: # for local copies: --set data.folder=DIR
  train: {source: openr1-math, limit: 962}
  grpo: deepscaler
  validation: 40 # 0.5% of 8,000
  test: [math500, aime2024, aime2025, amc2023, gpqa-diamond, gsm8k]

# The paper's teachers are Qwen-Max and Qwen3, through their APIs. To use a server: --set teacher=NAME@URL
teacher: Qwen/Qwen3-32B

sft:
  epochs: 3
  micro_batch_size: 1
  learning_rate: 1e-5
  max_tokens: 32768
  overlong: drop
  own_prompt_share: 0
  evaluation_prompt_share: 0

filter: {min: 0.2, max: 0.8, limit: 8000}

grpo:
  epochs: 4
  prompts_per_step: 512
  group_size: 8
  micro_batch_size: 1
  learning_rate: 1e-6
  schedule: constant
  temperature: 1
  beta: 0.001
  max_tokens: 16384

validation: {max_tokens: 16384}

evaluate:
  max_tokens: 32768
  temperature: 0
  batch_size: 8
  decodings: [standard, initial-truncation, repetition-elimination]
