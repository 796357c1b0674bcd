"""CUDA graphs, emulated on a CPU: a replay repeats the recorded operations on the recorded buffers, with no Python."""

import random
from contextlib import contextmanager

import pytest
import torch
from support.models import create_greedy_request, generate_reference_greedy, generate_token_ids, load_float32_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from studyhall.inference.local import cuda_graphs, kv_cache
from studyhall.inference.local.engine import TransformersEngine

SYNCHRONIZING_OPERATIONS = ("_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "is_nonzero", "equal")


class Recording(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ not in SYNCHRONIZING_OPERATIONS
        self.operations.append((function, args, kwargs or {}, output := function(*args, **kwargs or {})))
        return output

    def replay(self):
        Recording.replays += 1
        for function, args, kwargs, output in self.operations:
            for old, new in zip(tree_leaves(output), tree_leaves(function(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def pool(self):
        return None


class StaleRecording(Recording):
    """Replays only its first half, as a graph does whose capture missed some work."""

    def replay(self):
        del self.operations[len(self.operations) // 2 :]
        super().replay()


class FailingRecording(Recording):
    def __enter__(self):
        raise RuntimeError("operation not permitted when stream is capturing")


def decode_with_graphs(model_directory, recording_class, monkeypatch):
    """Assert that decoding equals the stock model's with `recording_class` as the CUDA graph, and return the engine."""

    @contextmanager
    def capture(recording, **_):
        # A real capture runs nothing, so the states that this one advances are restored.
        states = {key: state.clone() for key, state in engine._kv_cache.states.items()}
        with recording:
            yield
        for key, state in states.items():
            engine._kv_cache.states[key].copy_(state)
        if recording_class is StaleRecording:
            tree_leaves(recording.operations[-1][3])[0].zero_()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", recording_class)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    for target, setting, value in (
        (cuda_graphs, "ROWS_STEP", 4),
        (cuda_graphs, "LENGTH_STEP", 16),
        (cuda_graphs.DecodeGraphs, "is_enabled", True),
        (kv_cache, "GROWTH_TOKENS", 20),
    ):
        monkeypatch.setattr(target, setting, value)
    model, rng = load_float32_model(model_directory), random.Random(0)
    engine = TransformersEngine(model)
    engine._graphs = cuda_graphs.DecodeGraphs(engine._kv_cache, model.device)
    jobs = [(rng.choices(range(20, 600), k=2 + 3 * index), rng.randint(3, 40)) for index in range(8)]
    replies = generate_token_ids(engine, [create_greedy_request(*job) for job in jobs], 6)
    assert replies == [generate_reference_greedy(model, *job) for job in jobs]
    return engine


@pytest.mark.parametrize("name", ["llama", "qwen"])
def test_replayed_steps_equal_plain_greedy_decoding(tiny, name, monkeypatch):
    replay_count = Recording.replays
    engine = decode_with_graphs(tiny[name], Recording, monkeypatch)
    assert Recording.replays > replay_count + 15
    assert engine._kv_cache.reallocations > 1


@pytest.mark.parametrize("recording_class", [StaleRecording, FailingRecording])
def test_a_faulty_graph_is_reported_once_and_decoding_stays_correct(tiny, recording_class, monkeypatch, capsys):
    decode_with_graphs(tiny["qwen"], recording_class, monkeypatch)
    assert capsys.readouterr().err.count("CUDA graph of a decoding step failed its check") == 1
