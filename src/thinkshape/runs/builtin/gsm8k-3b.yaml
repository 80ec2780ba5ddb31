# Graphs against a reasoning model's own thinking, on 200 GSM8K test problems.
model: HuggingFaceTB/SmolLM3-3B
method: {name: graph, reward: guarded, sentences: true}
seed: 0
precision: float32 # as measured; `native` is faster, and takes half the memory, where there is bfloat16

data: # for a local copy, see docs/results.md
  train: {source: gsm8k, split: train, limit: 120}
  test: {source: gsm8k, sample: 200}

traces: # graphs of the model's own right answers lose less accuracy than those of the data set's solutions
  replace: true
  thinking: false
  own_system_message: true
  samples: 1
  temperature: 0
  max_tokens: 512
  batch_size: 30

sft:
  lora: {rank: 16, last_layers: 18}
  learning_rate: 4e-4
  schedule: linear
  batch_size: 1 # with fewer steps, the model often never closes its first node

evaluate:
  own_system_message: true # under any other, this model skips its thinking
  precision: int8 # for speed on a CPU
  max_tokens: 2048
  batch_size: 32
  controls: [{name: terse-draft, thinking: false}, no-thinking]
