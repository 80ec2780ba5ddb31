# Graphs against a reasoning model's own thinking, on held-out GSM8K training problems.
model: HuggingFaceTB/SmolLM3-3B
method: {name: graph, reward: guarded, sentences: true}
seed: 0
precision: float32 # as measured; `native` is faster, and takes half the memory, where there is bfloat16

data: # for a local copy, see docs/results.md
  train: {source: openai/gsm8k, config: main, split: train, limit: 120}
  test: {source: openai/gsm8k, config: main, split: train, limit: 2000, sample: 40, name: validation}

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
  max_tokens: 2048
  batch_size: 20
  controls: [{name: terse-draft, thinking: false}, no-thinking]
