"""Marks for the few tests that the oldest onnx and onnxruntime allowed cannot pass."""

import onnx
import onnxruntime
import pytest
from packaging.version import Version


def needs_onnxruntime(version, reason):
    return pytest.mark.skipif(Version(onnxruntime.__version__) < Version(version), reason=reason)


def skip_if_unparsable(*paths):
    """Older parsers take no quoted names."""
    texts = [path.read_text("utf-8") for path in paths if path.suffix == ".onnxtxt"]
    if Version(onnx.__version__) < Version("1.24"):
        try:
            for text in texts:
                onnx.parser.parse_model(text)
        except onnx.parser.ParseError:
            pytest.skip("this onnx cannot parse the case")
