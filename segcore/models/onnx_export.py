"""Export the ONNX graphs, without weights: `python -m segcore.models.onnx_export [GRAPH...]`."""

import json
import sys
from collections.abc import Iterable

import onnx
import torch
from onnx.external_data_helper import set_external_data
from torch import nn

from segcore.models.onnx_runtime import GRAPHS
from segcore.models.spec import NETWORKS
from segcore.models.torch_backend import build_module


def export_graph(module: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Trace a module into a graph whose weights are external.

    Args:
        module: The network. Its weights are overwritten.
        shape: An example input shape: (batch, channels, height, width), of which height and width
            stay dynamic, or (rows, features), of which rows does.
    """
    dynamic_axes = dict.fromkeys([2, 3] if len(shape) == 4 else [0], torch.export.Dim.DYNAMIC)
    with torch.no_grad():  # the exporter would deduplicate or drop weights that are equal
        for weight in module.state_dict().values():
            weight.normal_()
    program = torch.onnx.export(
        module.eval(), (torch.zeros(shape),), input_names=["input"], dynamic_shapes=[dynamic_axes]
    )
    assert program
    model = program.model_proto
    for weight in model.graph.initializer:
        if weight.name in module.state_dict():
            set_external_data(weight, "model")
            weight.ClearField("raw_data")
    # The metadata contains the absolute paths of the source files.
    for message in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        message.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def write_graphs(graphs: Iterable[str]) -> None:
    """Write ONNX files, and the weight shapes of all networks, to `graphs/`.

    Args:
        graphs: The keys of `NETWORKS` to export. Those that run only in PyTorch are skipped.
    """
    for graph in graphs:
        network = NETWORKS[graph]
        if network.example_shape:
            exported = export_graph(build_module(network), network.example_shape)
            (GRAPHS / f"{graph}.onnx").write_bytes(exported.SerializeToString())
    shapes = {
        graph: {name: weight.shape for name, weight in build_module(network).state_dict().items()}
        for graph, network in NETWORKS.items()
    }
    (GRAPHS / "shapes.json").write_text(json.dumps(shapes) + "\n")


if __name__ == "__main__":
    write_graphs(sys.argv[1:] or NETWORKS)
