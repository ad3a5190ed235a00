"""Finding onnxruntime and its providers, and what to do when its builds have overwritten each other."""

import importlib
from types import ModuleType

from opdef.errors import InputError, MissingDependencyError

CPU = "CPUExecutionProvider"

# These packages all install the one folder `onnxruntime`.
_OTHER_BUILDS = ("gpu", "directml", "openvino", "rocm", "migraphx", "qnn", "training")


def import_onnxruntime() -> ModuleType:
    try:
        module = importlib.import_module("onnxruntime")
        if hasattr(module, "InferenceSession"):
            return module
        cause = "onnxruntime's files are incomplete"  # as after one of two builds was uninstalled
    except ImportError as error:
        if error.name == "onnxruntime" and not _builds():
            raise MissingDependencyError(
                "onnxruntime is not installed; run: pip install onnxruntime"
            ) from None
        cause = f"onnxruntime cannot be imported ({' '.join(str(error).split())})"
    raise MissingDependencyError(f"{cause}; {_reinstall(_builds() or ['onnxruntime'])}")


def find_provider(name: str) -> str:
    """The full name of an installed provider, from that name or a short one such as `cuda`."""
    known: list[str] = import_onnxruntime().get_available_providers()
    for provider in known:
        if name.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    raise InputError(f"unknown provider {name!r}; the installed onnxruntime has {', '.join(known)}{_clash()}")


def provider_failed(provider: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"onnxruntime could not start {provider}; check that its driver and libraries are installed{_clash()}"
    )


def _clash() -> str:
    if len(builds := _builds()) < 2:
        return ""
    return f". Both {' and '.join(builds)} are installed, and one overwrote the other; {_reinstall(builds)}"


def _reinstall(builds: list[str]) -> str:
    return f"run: pip uninstall -y {' '.join(builds)} && pip install {builds[-1]}"


def _builds() -> list[str]:
    """The installed packages that provide onnxruntime, the plain one first."""
    from importlib.metadata import distributions

    names = ("onnxruntime", *(f"onnxruntime-{build}" for build in _OTHER_BUILDS))
    return [name for name in names if any(True for _ in distributions(name=name))]
