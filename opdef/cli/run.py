"""`opdef run`"""

from pathlib import Path

import click

from opdef.cli.common import PATH, format_option, say, say_json
from opdef.cli.layers import layer_options
from opdef.usercode import load_module


@click.command()
@click.argument("model", type=PATH)
@click.option("--inputs", metavar="IN.npz", type=PATH, help="Arrays keyed by input name.")
@click.option(
    "-o",
    "--output",
    metavar="OUT.npz",
    required=True,
    type=PATH,
    help="Where the outputs go.",
)
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="cuda needs CuPy and a GPU."
)
@click.option(
    "--engine",
    metavar="NAME",
    help="opdef, onnxruntime or paddle.  [default: opdef, or paddle where opdef lacks a kernel]",
)
@click.option(
    "--provider", metavar="NAME", help="An onnxruntime provider such as cuda, or onednn for Paddle."
)
@click.option(
    "--max-iterations",
    metavar="N",
    type=click.IntRange(min=0),
    help="Stop after this many iterations of all loops together.  [default: 100000]",
)
@click.option(
    "--kernels",
    multiple=True,
    metavar="MODULE",
    help="A module or .py file that registers kernels of your own.",
)
@format_option
@layer_options
def run(
    model: Path,
    inputs: Path | None,
    output: Path,
    device: str,
    engine: str | None,
    provider: str | None,
    max_iterations: int | None,
    kernels: tuple[str, ...],
    format_: str,
) -> None:
    """Run a model, and write its outputs keyed by name.

    \b
    Example:
      opdef run model.pdmodel --inputs in.npz -o out.npz
    """
    from opdef import runtime
    from opdef.graph import load
    from opdef.graph.meta import MetaTensor
    from opdef.runtime.errors import Aborted
    from opdef.runtime.running import engine_for_run

    if output.suffix != ".npz":
        raise click.BadParameter(f"{output} must end in .npz", param_hint="'-o'")
    if inputs and inputs.resolve() == output.resolve():
        raise click.BadParameter(f"{output} is also the file of inputs", param_hint="'-o'")
    for source in kernels:
        load_module(source)
    limit = runtime.MAX_ITERATIONS if max_iterations is None else max_iterations
    loaded, arrays = load(model), runtime.read_arrays(inputs) if inputs else {}
    # A crash in a child process is a message. But a user's kernels may print, or stop in a debugger.
    isolated = device == "cpu" and not kernels
    with engine_for_run(loaded, engine, device=device, provider=provider, isolated=isolated) as chosen:
        session = chosen.load(loaded, from_file=True, max_iterations=limit)
    with session:
        try:
            results = session.run(arrays)
        except Aborted as error:
            if error.cause == "loop limit":
                raise Aborted(f"{error}; raise it with --max-iterations", error.cause) from None
            raise
    runtime.write_arrays(results, output)
    if format_ == "json":
        outputs = [{"name": name, "dtype": str(a.dtype), "shape": a.shape} for name, a in results.items()]
        say_json({"path": str(output), "outputs": outputs})
    else:
        for name, array in results.items():
            say(f"{name}  {MetaTensor.of(array)}")
