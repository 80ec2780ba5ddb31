# Teach a 135M model to think in graphs, on generated problems. Minutes on a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id or a folder
method:
  name: graph # graph, plain, or your_file.py:YourClass
  reward: guarded # or paper
seed: 0

data: # each source is a file, a hub id or "generated"
  train: {source: generated, limit: 280} # with worked solutions, for SFT
  grpo: {source: generated, limit: 200, seed: 1} # only the answers are needed
  test: {source: generated, limit: 100}

teacher: rules # reads the arithmetic in each solution

# Leave out a stage to skip it.
sft:
  learning_rate: 3e-4
  schedule: linear
  batch_size: 4
  engine: {train_sampling_strategy: group_by_length} # any setting of TRL's SFTConfig

grpo: # a taste only: it takes many more steps to change a model
  steps: 3
  prompts_per_step: 3
  group_size: 4
  learning_rate: 3e-6
  schedule: constant
  max_tokens: 128

evaluate:
  max_tokens: 128
  batch_size: 100
