import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from segcore.models.onnx_runtime import read_weight_shapes  # noqa: E402
from segcore.models.predictor import Predictor  # noqa: E402
from segcore.models.spec import NETWORKS  # noqa: E402
from segcore.models.torch_backend import GpuBatcher, build_module  # noqa: E402


@pytest.mark.parametrize("graph", NETWORKS)
def test_listed_weight_shapes_match_the_module(graph):
    state = build_module(NETWORKS[graph]).state_dict()
    assert {name: tensor.shape for name, tensor in state.items()} == read_weight_shapes(graph)


@pytest.mark.parametrize("graph", [name for name in NETWORKS if NETWORKS[name].example_shape])
def test_onnx_and_torch_backends_agree(graph):
    torch.manual_seed(0)
    network, rng = NETWORKS[graph], np.random.default_rng(0)
    weights = {name: value.numpy() for name, value in build_module(network).state_dict().items()}
    predictors = [
        Predictor.from_weights(graph, weights),
        Predictor.from_module(build_module(network, weights), "cpu"),
    ]
    # The shapes differ from the traced one, to test the dynamic axes.
    if len(network.example_shape) == 2:
        features = rng.standard_normal((9, network.example_shape[1]))
        outputs = [[predictor.predict_logits(features)] for predictor in predictors]
    else:
        _, channel_count, height, _ = network.example_shape
        image = rng.standard_normal((channel_count, height + 32, 32), np.float32)
        outputs = [predictor.predict_maps(image) for predictor in predictors]
    for onnx_output, torch_output in zip(*outputs, strict=True):
        np.testing.assert_allclose(onnx_output, torch_output, atol=1e-4, strict=True)


class SumAndProduct(torch.nn.Module):
    """Records its batches, and blocks until `release` is set."""

    def __init__(self):
        super().__init__()
        self.batches, self.release = [], threading.Event()

    def forward(self, left, right):
        self.release.wait()
        self.batches.append(left[:, 0].tolist())
        if (left < 0).any():
            raise RuntimeError("negative")
        return (left + right).to(torch.bfloat16), left * right


def create_item(value, length=3):
    return [np.full(length, value, np.float32), np.full(length, 2, np.float32)]


def submit_concurrently(module, items):
    """Queue all items on a batcher that uses the CPU, then unblock it. Return their futures."""
    batcher = GpuBatcher("cpu")
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(batcher.run_item, module, inputs) for inputs in items]
        while len(batcher._pending) < len(items) - 1:
            time.sleep(0.001)
        module.release.set()
    return futures


def test_cpu_runs_one_item_and_returns_float32():
    module = SumAndProduct()
    module.release.set()
    total, product = Predictor.from_module(module, "cpu").predict_maps(*create_item(3))
    assert total.dtype == np.float32
    assert (total.tolist(), product.tolist()) == ([5, 5, 5], [6, 6, 6])
    assert module.batches == [[3]]


def test_batcher_groups_equal_shapes_into_batches_of_constant_size():
    module, lengths = SumAndProduct(), [3] * 12 + [5] * 4
    items = [create_item(value, length) for value, length in enumerate(lengths)]
    for value, future in enumerate(submit_concurrently(module, items)):
        total, product = future.result()
        assert total.tolist() == [value + 2] * lengths[value]
        assert product.tolist() == [value * 2] * lengths[value]
    assert {len(batch) for batch in module.batches} == {8}
    assert len(module.batches) <= 4


def test_large_items_get_smaller_batches():
    module = SumAndProduct()
    submit_concurrently(module, [create_item(1, 2**21)])
    assert module.batches == [[1, 1]]


def test_failed_batch_raises_in_every_caller():
    for future in submit_concurrently(SumAndProduct(), [create_item(-1)] * 3):
        with pytest.raises(RuntimeError, match="negative"):
            future.result()
