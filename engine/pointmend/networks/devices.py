"""Device selection and precision."""

import logging
from functools import cache

import torch

from pointmend.errors import PointmendError

_log = logging.getLogger(__name__)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name` after testing it. "auto" is CUDA or MPS if it works, or else the CPU."""
    if name == "auto":
        return _get_default_device()
    try:
        return torch.ones(1, device=name).add_(1).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = (
            str(error).partition("\n")[0] if name.startswith(("cuda", "mps")) else "there are auto, cpu, cuda and mps"
        )
        raise PointmendError(f"the device {name!r} cannot be used: {reason}") from error


@cache
def get_gpu_error() -> str:
    """Return why the detected GPU is unusable, such as an architecture that this torch build lacks, or else ""."""
    try:
        select_device(_detect_device_type())
    except PointmendError as error:
        return f"Using the CPU, as {error}"
    return ""


def _detect_device_type() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


@cache
def _get_default_device() -> torch.device:
    if error := get_gpu_error():
        _log.warning(error)
    return select_device("cpu" if error else _detect_device_type())


def select_threadsafe_device(name: str = "auto") -> str:
    """Return a device name for a model shared between threads. MPS aborts in that case, so it maps to "cpu"."""
    usable = list_devices()
    name = name if name in usable else next(iter(usable))
    return "cpu" if name.startswith("mps") else name


def list_devices() -> dict[str, str]:
    """Return the display name of each usable device by its torch name, the default first."""
    indices = range(torch.cuda.device_count() if _detect_device_type() == "cuda" and not get_gpu_error() else 0)
    titles = {f"cuda:{index}": torch.cuda.get_device_name(index) for index in indices}
    return titles | ({"mps:0": "Apple GPU"} if torch.backends.mps.is_available() else {}) | {"cpu": "CPU"}


def count_multiprocessors(device: torch.device) -> int:
    """Return the streaming multiprocessor count (132 for an H100, about 30 in a laptop), or 0 if `device` is
    not CUDA."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 0


def disable_autocast(tensor: torch.Tensor) -> torch.autocast:
    """Return a context that disables mixed precision on the device of `tensor`."""
    return torch.autocast(tensor.device.type, enabled=False)


def is_asynchronous(device: torch.device) -> bool:
    """Return whether `device` runs queued work asynchronously, so that a host synchronisation leaves it idle."""
    return device.type == "cuda"


@cache
def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulated bf16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
    # Every x86 processor with AMX also has AVX-512 BF16. torch uses both through oneDNN.
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
