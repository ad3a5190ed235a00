"""Small ONNX models from the text syntax, and commands run as a user would."""

import onnx
from click.testing import CliRunner

import opdef
from opdef.cli.main import main


def proto(graph, opset=17):
    """`graph` is all that follows the name, such as `(float[2] x) => (float[2] y) { y = Neg(x) }`."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "custom" : 1]> g {graph}')


def model(graph, opset=17):
    return opdef.load(proto(graph, opset))


def ops(loaded):
    return [node.type for node in loaded.graph.walk()]


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
