import os
import shutil
import subprocess
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest
from onnx import helper

from support.shared import ROOT
from support.text_models import cli, proto

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")

NAMES = [
    "<script>alert(1)</script>",
    "[red]x[/red]",
    '"><img src="/leak">',
    "</title></svg>$x^{$ {{ 7 * 7 }}",
]
VECTOR = "(float[4] x) => (float[4] y)"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def with_class(self, name):
        return [attrs for _, attrs in self.elements if name in attrs.get("class", "").split()]


def in_browser(path):
    """The page as Chromium has built it, after checking that it asked for nothing else."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=path.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [
            "--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking",
            "--disable-quic", "--disable-component-update", "--disable-sync",
            f"--user-data-dir={path.parent / 'profile'}",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--dump-dom",
            *["--no-sandbox"] * (os.geteuid() == 0),
        ]  # fmt: skip
        address = f"http://127.0.0.1:{server.server_port}/{path.name}"
        run = subprocess.run([CHROMIUM, *flags, address], capture_output=True, check=True, timeout=120)
        server.shutdown()
    page = Page(run.stdout.decode())
    assert requests == [f"/{path.name}"]
    assert not {"script", "img", "iframe", "object"} & {tag for tag, _ in page.elements}
    links = [
        value for _, attrs in page.elements for key, value in attrs.items() if key.endswith(("href", "src"))
    ]
    assert all(link.startswith(("#", "data:")) for link in links)
    return page


def renamed(model, path, **names):
    """Give nodes and their outputs names that the text syntax cannot spell."""
    for node in model.graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(value, value) for value in values]
        node.name = node.output[0]
    onnx.save(model, path)
    return path


@needs_chromium
def test_the_optimize_page_shows_rewrites_refusals_and_names_as_text(tmp_path):
    model = onnx.parser.parse_model((ROOT / "examples/two_branches.onnxtxt").read_text("utf-8"))
    for node, name in zip(model.graph.node[:4], NAMES, strict=True):
        node.name = name
    folded, refused = (node for node in model.graph.node if node.op_type == "BatchNormalization")
    folded.name, refused.name = NAMES[0] + NAMES[2], NAMES[1] + NAMES[3]
    onnx.save(model, tmp_path / "m.onnx")
    run = cli("optimize", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", "--report", tmp_path / "r.html")
    assert run.exit_code == 0
    page = in_browser(tmp_path / "r.html")
    for wanted in (*NAMES, "6 nodes before, 4 after", "fold_conv_bn", "training_mode is 1", "Proved equal"):
        assert wanted in page.text
    assert len(page.with_class("card")) == 2 <= len(page.with_class("graph"))


@needs_chromium
def test_the_verify_page_names_the_first_tensor_that_differs(tmp_path):
    body = VECTOR + " {{ a = Neg(x) b = {}(a) y = Sin(b) }}"
    paths = [renamed(proto(body.format(op)), tmp_path / f"{op}.onnx", b=NAMES[0]) for op in ("Relu", "Abs")]
    assert cli("verify", *paths, "--report", tmp_path / "r.html").exit_code == 1
    page = in_browser(tmp_path / "r.html")
    assert f"tensor '{NAMES[0]}' (Relu) is the first to differ" in page.text
    assert page.text.index("Different") < page.text.index("Open regions: 1") < page.text.index("Ops:")
    assert (len(page.with_class("region")), len(page.with_class("graph"))) == (1, 2)


def test_the_page_counts_the_nodes_of_local_functions_as_the_command_does(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(f"""
        <ir_version: 9, opset_import: ["": 18, "mine": 1]> g {VECTOR} {{ y = mine.F(x) }}
        <domain: "mine", opset_import: ["": 18]> F (a) => (c) {{ b = Identity(a) c = Neg(b) }}""")
    run = cli("optimize", tmp_path / "m.onnxtxt", "-o", tmp_path / "o.onnx", "--report", tmp_path / "r.html")
    assert "3 nodes -> 2" in run.stdout
    assert "3 nodes before, 2 after" in Page((tmp_path / "r.html").read_text("utf-8")).text


def test_the_accuracy_page_has_the_table_and_the_error_along_the_graph(tmp_path):
    chain = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(10))
    for name, to in (("a", 1), ("b", 10)):
        body = f"t0 = Cast<to = {to}>(x) {chain} y = Cast<to = 1>(t10)"
        onnx.save(proto(f"{VECTOR} {{ {body} }}"), tmp_path / f"{name}.onnx")
    options = ["--rtol", 0.1, "--atol", 0.01, "--report", tmp_path / "r.html"]
    assert cli("verify", tmp_path / "a.onnx", tmp_path / "b.onnx", *options).exit_code == 0
    text = Page((tmp_path / "r.html").read_text("utf-8")).text
    assert all(wanted in text for wanted in ("Within the tolerance", "Cosine", "relative error"))


@needs_chromium
def test_the_probe_page_marks_the_guilty_item(tmp_path):
    graph = proto(VECTOR + " { a = LeakyRelu<alpha = 0.0>(x) y = Neg(a) }")
    options = ["--graph", renamed(graph, tmp_path / "g.onnx", a=NAMES[0]), "--no-builtin-graphs"]
    options += ["--cases", 60, "--max-findings", 1, "--workers", 1, "--out", tmp_path / "found"]
    target = f"{ROOT / 'tests/support/faulty_passes.py'}:ignores_alpha"
    assert cli("probe", target, *options, "--report", tmp_path / "r.html").exit_code == 1
    page = in_browser(tmp_path / "r.html")
    assert len(page.with_class("guilty")) == 1
    assert "item: alpha" in page.text


def test_a_page_does_not_grow_with_the_model(tmp_path):
    sizes = []
    for count in (3_000, 30_000):
        model = proto(VECTOR + " { y = Neg(x) }")
        names = ["x", *(f"t{i}" for i in range(count - 1)), "y"]
        del model.graph.node[:]
        model.graph.node.extend(
            helper.make_node("Identity" if i % 10 else "Sin", [names[i]], [names[i + 1]])
            for i in range(count)
        )
        onnx.save(model, tmp_path / "m.onnx")
        options = ["--no-verify"] if count > 3_000 else []
        cli(
            "optimize",
            tmp_path / "m.onnx",
            "-o",
            tmp_path / "o.onnx",
            "--report",
            tmp_path / "r.html",
            *options,
        )
        page = Page((tmp_path / "r.html").read_text("utf-8"))
        assert f"{count:,} nodes before" in page.text
        sizes.append(len(page.elements))
    assert max(sizes) < 2_000
