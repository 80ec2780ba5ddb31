# Graphs against a reasoning model's own thinking, on GSM8K. See docs/results.md.
model: HuggingFaceTB/SmolLM3-3B
method: {name: graph, reward: guarded}
seed: 0
precision: bfloat16

data: # for local copies: --set data.train.source=FILE --set data.test.source=FILE
  train: {source: openai/gsm8k, config: main, split: train, limit: 400}
  test: {source: gsm8k, sample: 200}

sft:
  lora: {rank: 16, last_layers: 18}

evaluate:
  own_system_message: true # under any other, this model skips its thinking
  max_tokens: 2048
  batch_size: 64
  controls: [no-thinking, {name: terse-draft, thinking: false}]
