# /// script
# requires-python = ">=3.11"
# dependencies = ["huggingface-hub", "numpy", "onnx", "safetensors"]
# ///
"""Download DistilBERT's sentiment model and write it as ONNX from its weights, without PyTorch.

Usage: uv run --script scripts/to_onnx.py FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# The model from which it was tuned has the same vocabulary, in the format that Wakeful reads.
TOKENIZER = "distilbert/distilbert-base-uncased"


class Graph:
    """For one text at a time, so nothing is padded and no mask is needed."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights, self.nodes, self.constants = weights, [], []

    def node(self, kind: str, *inputs: object, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value: object) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def linear(self, name: str, x: str) -> str:
        product = self.node("MatMul", x, self.weights[f"{name}.weight"].T)
        return self.node("Add", product, self.weights[f"{name}.bias"])

    def add_and_norm(self, name: str, x: str, y: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.node("LayerNormalization", self.node("Add", x, y), scale, bias, epsilon=1e-12)

    def embed(self, name: str, ids: str) -> str:
        places = self.node("Gather", self.node("Shape", ids), [1])
        table = self.weights[f"{name}.position_embeddings.weight"]
        words = self.node("Gather", self.weights[f"{name}.word_embeddings.weight"], ids)
        return self.add_and_norm(f"{name}.LayerNorm", words, self.node("Slice", table, [0], places))

    def layer(self, name: str, x: str, heads: int, width: int) -> str:
        def by_head(part: str, order: list[int]) -> str:
            projected = self.linear(f"{name}.attention.{part}_lin", x)
            split = self.node("Reshape", projected, [0, 0, heads, -1])
            return self.node("Transpose", split, perm=order)

        scores = self.node("MatMul", by_head("q", [0, 2, 1, 3]), by_head("k", [0, 2, 3, 1]))
        shares = self.node("Softmax", self.node("Div", scores, np.float32((width / heads) ** 0.5)))
        mixed = self.node("MatMul", shares, by_head("v", [0, 2, 1, 3]))
        joined = self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        attended = self.linear(f"{name}.attention.out_lin", joined)
        x = self.add_and_norm(f"{name}.sa_layer_norm", x, attended)
        hidden = self.node("Gelu", self.linear(f"{name}.ffn.lin1", x))
        fed = self.linear(f"{name}.ffn.lin2", hidden)
        return self.add_and_norm(f"{name}.output_layer_norm", x, fed)


def convert(folder: Path) -> None:
    shutil.copyfile(hf_hub_download(MODEL, "config.json"), folder / "config.json")
    shutil.copyfile(hf_hub_download(TOKENIZER, "tokenizer.json"), folder / "tokenizer.json")
    config = json.loads((folder / "config.json").read_text())
    graph = Graph(load_file(hf_hub_download(MODEL, "model.safetensors")))
    x = graph.embed("distilbert.embeddings", "input_ids")
    for index in range(config["n_layers"]):
        name = f"distilbert.transformer.layer.{index}"
        x = graph.layer(name, x, config["n_heads"], config["dim"])
    pooled = graph.node("Relu", graph.linear("pre_classifier", graph.node("Gather", x, 0, axis=1)))
    graph.nodes.append(
        helper.make_node("Identity", [graph.linear("classifier", pooled)], ["logits"])
    )
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, "labels"])
    whole = helper.make_graph(graph.nodes, "distilbert", [ids], [logits], graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    onnx.save(model, folder / "model.onnx")


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
