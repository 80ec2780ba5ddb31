"""How often a run's model thinks in a valid graph, and is right, when it is given the question alone.

python benchmarks/without_prompt.py runs/quickstart
"""

import argparse
import json
from pathlib import Path

import thinkshape as ts
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel
from thinkshape.runs.records import Output

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--max-tokens", type=int, default=128)
given = parser.parse_args()

row = json.loads((given.run / "results.json").read_bytes())["results"][-1]
with (given.run / row["outputs"]).open(encoding="utf-8") as lines:
    problems = [Output.from_json(json.loads(line)).problem for line in lines]
model = LocalModel(Checkpoint(given.run / "model", "float32"), batch_size=40)
completions = model.generate([ts.Request(problem.messages, given.max_tokens) for problem in problems])
scores = [ts.GraphMethod().score(*pair).metrics for pair in zip(problems, completions, strict=True)]
counts = {name: int(sum(each[name] for each in scores)) for name in ("valid_graph", "correct")}
print(
    json.dumps({"n": len(problems), **counts, "boxed": sum("\\boxed" in each.text for each in completions)})
)
