"""vLLM needs a GPU, so this stands in: a Llama in NumPy, behind the real signatures, fields and checks.

It notes what it does in the folder IMITATED_VLLM. A GPU is a lock there, which an engine holds while awake.
"""

import enum
import fcntl
import json
import logging
import math
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from safetensors.numpy import load_file
from vllm_source import SOURCE, fields, find, like, record, run, signature

__version__, __path__ = next(SOURCE.parent.glob("vllm-*.dist-info")).stem.partition("-")[2], []
FOLDER = Path(os.environ["IMITATED_VLLM"])
if (FOLDER / "broken").exists():
    raise ImportError("libcudart.so: cannot open shared object file")


class VLLMValidationError(ValueError):
    def __init__(self, message, **_):
        super().__init__(message)


_LIMITS = dict.fromkeys(["N_SEQUENCES", "STOP_STRINGS", "STOP_TOKEN_IDS", "NUM_BAD_WORDS"], 128)
_GLOBALS = {
    "VLLMValidationError": VLLMValidationError,
    "envs": SimpleNamespace(VLLM_BATCH_INVARIANT=False, **{f"VLLM_MAX_{k}": v for k, v in _LIMITS.items()}),
    "logger": logging.getLogger("vllm"),
    "math": math,
    "Enum": enum.Enum,
} | {name: find("sampling_params.py", name).value.value for name in ("_MAX_TEMP", "_SAMPLING_EPS")}
for _name in ("_verify_num_sequences", "validate_thinking_token_budget", "RequestOutputKind"):
    _GLOBALS[_name] = run(find("sampling_params.py", _name), **_GLOBALS)
RequestOutputKind = _GLOBALS["RequestOutputKind"]
CompletionOutput, Logprob = record("outputs.py", "CompletionOutput"), record("logprobs.py", "Logprob")


class SamplingParams(record("sampling_params.py", "SamplingParams")):
    _check, _verify_args, _verify_greedy_sampling = (
        run(find("sampling_params.py", f"SamplingParams.{name}"), **_GLOBALS)
        for name in ("__post_init__", "_verify_args", "_verify_greedy_sampling")
    )

    def __init__(self, **settings):
        super().__init__(**settings, _all_stop_token_ids=set())
        self._check()


class RequestOutput:
    def __init__(self, **named):
        signature("outputs.py", "RequestOutput.__init__").bind(
            self, prompt=None, prompt_logprobs=None, **named
        )
        vars(self).update(named)


def _note(event, **details):
    with (FOLDER / "events.jsonl").open("a") as events:
        events.write(json.dumps({"event": event, "process": os.getpid(), **details}) + "\n")


class _Llama:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = load_file(folder / "model.safetensors")
        self.shapes = {name: weight.shape for name, weight in self.weights.items()}

    def load_weights(self, weights):
        for name, weight in weights:
            assert self.shapes[name] == weight.shape and not (FOLDER / "other names").exists()
            self.weights[name] = weight.detach().float().numpy().copy()

    def logprobs(self, tokens):
        weights, heads, size = self.weights, self.config["num_attention_heads"], len(tokens)

        def norm(x, name):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

        def rotate(x):
            first, second = np.split(x, 2, -1)
            angles = np.arange(size)[:, None] / 1e4 ** (np.arange(first.shape[-1]) / first.shape[-1])
            cos, sin = np.cos(angles), np.sin(angles)
            return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

        x = weights["model.embed_tokens.weight"][tokens]
        for layer in (f"model.layers.{n}" for n in range(self.config["num_hidden_layers"])):
            given = norm(x, f"{layer}.input_layernorm")
            q, k, v = (
                (given @ weights[f"{layer}.self_attn.{name}_proj.weight"].T)
                .reshape(size, heads, -1)
                .swapaxes(0, 1)
                for name in "qkv"
            )
            seen = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / math.sqrt(q.shape[-1])))
            read = (seen / seen.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(size, -1)
            x = x + read @ weights[f"{layer}.self_attn.o_proj.weight"].T
            given = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (given @ weights[f"{layer}.mlp.{name}_proj.weight"].T for name in ("gate", "up"))
            x = x + gate / (1 + np.exp(-gate)) * up @ weights[f"{layer}.mlp.down_proj.weight"].T
        logits = norm(x[-1], "model.norm") @ weights["lm_head.weight"].T
        return logits - np.logaddexp.reduce(logits)


@like("v1/engine/llm_engine.py")
class LLMEngine:
    def __init__(self, model, longest):
        self.model_config = SimpleNamespace(max_model_len=longest)
        self.model_executor = SimpleNamespace(
            driver_worker=SimpleNamespace(model_runner=SimpleNamespace(model=model))
        )
        self._model, self._requests, self._asleep = model, {}, set()

    def add_request(self, request_id, prompt, params):
        assert isinstance(request_id, str) and isinstance(params, SamplingParams)
        assert prompt.keys() <= fields("inputs/llm.py", "TokensPrompt").keys()
        if not 0 < len(prompt["prompt_token_ids"]) < self.model_config.max_model_len:
            raise VLLMValidationError("The prompt is empty, or longer than the maximum model length.")
        draw = np.random.default_rng(params.seed)
        self._requests[request_id] = prompt["prompt_token_ids"], params, draw, [], []
        _note("add", beside=len(self._requests) - 1)
        return f"{request_id}-internal"

    def abort_request(self, request_ids):
        assert isinstance(request_ids, list)
        for name in request_ids:
            if request := self._requests.pop(name, None):
                _note("abort", tokens=len(request[3]))

    def has_unfinished_requests(self):
        return bool(self._requests)

    def step(self):
        assert self._requests and not self._asleep, "The real engine would hang, or read freed memory."
        if (FOLDER / "dies").exists():
            os._exit(3)
        return [self._next(name, *request) for name, request in list(self._requests.items())]

    def _next(self, name, prompt, params, draw, tokens, logprobs):
        scores = self._model.logprobs(prompt + tokens)
        token = int((scores + params.temperature * draw.gumbel(size=len(scores))).argmax())
        tokens.append(token)
        logprobs.append({token: Logprob(logprob=float(scores[token]), rank=1)})
        stops = params.stop_token_ids + ([] if params.ignore_eos else [self._model.config["eos_token_id"]])
        is_full = len(tokens) >= min(params.max_tokens, self.model_config.max_model_len - len(prompt))
        if reason := "stop" if token in stops else "length" if is_full else None:
            del self._requests[name]
        shown = slice(-1 if params.output_kind is RequestOutputKind.DELTA else 0, None)
        scored = None if params.logprobs is None else logprobs[shown]
        output = CompletionOutput(token_ids=tokens[shown], logprobs=scored, finish_reason=reason)
        return RequestOutput(
            request_id=name, prompt_token_ids=prompt, outputs=[output], finished=bool(reason)
        )


@like("entrypoints/llm.py")
class LLM:
    def __init__(self, model, **options):
        others = signature("entrypoints/llm.py", "LLM.__init__").bind(self, model, **options).arguments
        if unknown := others.get("kwargs", {}).keys() - fields("engine/arg_utils.py", "EngineArgs").keys():
            raise TypeError(f"EngineArgs got the unexpected arguments {unknown}")
        llama, split = _Llama(Path(model)), options["tensor_parallel_size"]
        assert repr(options.get("dtype", "auto")) in repr(_choices("config/model.py", "ModelDType"))
        assert 0 < options["gpu_memory_utilization"] <= 1 and llama.config["num_attention_heads"] % split == 0
        if (FOLDER / "unsupported").exists():
            raise ValueError("Model architectures ['LlamaForCausalLM'] are not supported for now.")
        longest = options["max_model_len"]
        fitting = int(os.environ.get("IMITATED_VLLM_CONTEXT", llama.config["max_position_embeddings"]))
        assert -1 <= longest <= llama.config["max_position_embeddings"]
        self.llm_engine = LLMEngine(llama, fitting if longest == -1 else longest)
        self._llama, self._can_sleep = llama, options.get("enable_sleep_mode")
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("LOCAL_RANK", "0")).split(",")
        self._take_gpus()
        print("INFO: vLLM and its libraries print to stdout.", flush=True)
        reports = os.environ.get("VLLM_NO_USAGE_STATS") != "1"
        _note("start", model=model, gpus=self._gpus, options=options, reports_usage=reports)

    def generate(self, prompts, sampling_params, use_tqdm):
        for name, prompt in enumerate(prompts):
            self.llm_engine.add_request(str(name), prompt, sampling_params)
        latest = {}
        while self.llm_engine.has_unfinished_requests():
            latest |= {output.request_id: output for output in self.llm_engine.step()}
        return list(latest.values())

    def sleep(self, level=1):
        assert self._can_sleep and not self.llm_engine.has_unfinished_requests()
        self.llm_engine._asleep = {"weights", "kv_cache"}
        if level == 2:
            self._llama.weights.clear()
        for lock in self._locks:
            lock.close()
        _note("sleep")

    def wake_up(self, tags=None):
        if self.llm_engine._asleep == {"weights", "kv_cache"}:
            self._take_gpus()
            _note("wake")
        self.llm_engine._asleep -= set(tags or self.llm_engine._asleep)

    def reset_prefix_cache(self):
        return True

    def _take_gpus(self):
        self._locks = [(FOLDER / f"gpu-{gpu}").open("w") for gpu in self._gpus]
        for lock in self._locks:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _choices(file, name):
    return [each.value for each in find(file, name).value.slice.elts]


# What we and TRL import from vLLM's modules. Only TRL's server mode calls those that are None here.
for _module, _names in {
    "sampling_params": ["SamplingParams", "RequestOutputKind", "StructuredOutputsParams"],
    "utils.network_utils": ["get_ip"],
    "distributed.weight_transfer.nccl_common": ["trainer_init"],
    "distributed.weight_transfer.packed_tensor": ["packed_nccl_broadcast_producer"],
}.items():
    sys.modules[f"vllm.{_module}"] = ModuleType(f"vllm.{_module}")
    for _name in _names:
        find(f"{_module.replace('.', '/')}.py", _name)
        setattr(sys.modules[f"vllm.{_module}"], _name, globals().get(_name))
