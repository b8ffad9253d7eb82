"""Libraries that launch through the runtime: in captures, cooperatively, in clusters and dependently."""

import ctypes
from functools import partial

import catalog
import gpu
import loaded
import numpy as np
from catalog import witness
from compare import equal, require
from formats import F32, Array
from inputs import rng
from printed import STDERR, STDOUT, captured

ANY_GPU = catalog.Library(name="launches", emits=("vprintf", "__assertfail"))
HOPPER = catalog.Library(name="hopper_launches", archs=(90,), emits=("mapa", "barrier.cluster", "griddepcontrol"))
THREADS = 64
INVALID_VALUE, INVALID_CONFIGURATION, ASSERT = 1, 9, 710


def integers(*shape: int) -> Array:
    return rng.integers(-99, 99, shape, np.int32)


def on_host(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def after_three_launches(x: Array, times: int) -> Array:
    for addend in [1, 2, 3] * times:
        x = 3 * x + addend
    return x


@witness(ANY_GPU)
def runtime_launches(library: loaded.Library) -> None:
    x = integers(3 * THREADS)
    values = gpu.Buffer(x)
    library.call("three_launches", values, 3, None)
    equal("the values", values.read(), after_three_launches(x, 1))


@witness(ANY_GPU)
def runtime_capture(library: loaded.Library) -> None:
    x = integers(3 * THREADS)
    values = gpu.Buffer(x)
    library.call("capture_and_replay", values, 3, 2)
    equal("the values", values.read(), after_three_launches(x, 2))


@witness(ANY_GPU)
def runtime_in_driver_capture(library: loaded.Library) -> None:
    """The library's first launch, which loads its module, is in the capture."""
    x = integers(3 * THREADS)
    values, graph = gpu.Buffer(x), ctypes.c_void_p()
    stream = gpu.create("cuStreamCreate", gpu.STREAM_NON_BLOCKING)
    gpu.call("cuStreamBeginCapture_v2", stream, gpu.STREAM_CAPTURE_MODE_GLOBAL)
    library.call("three_launches", values, 3, stream)
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
    for replays in range(3):
        equal(f"the values after {replays} replays", values.read(), after_three_launches(x, replays))
        gpu.call("cuGraphLaunch", executable, stream)


@witness(ANY_GPU)
def runtime_copies(library: loaded.Library) -> None:
    values, weights, result = integers(THREADS), integers(THREADS), integers(1)
    library.call("weigh_on_device", on_host(values), on_host(weights), on_host(result))
    equal("the sum", result, [1000 + values[:32] @ weights[:32]])


@witness(ANY_GPU)
def runtime_attributes(library: loaded.Library) -> None:
    x, answers, thread = integers(THREADS), integers(6), np.arange(THREADS)
    values = gpu.Buffer(x)
    library.call("ask_and_launch", values, on_host(answers))
    equal("the answers", answers, [32, 65535, THREADS, 4 * THREADS, 64 << 10, 0])
    equal("the values", values.read(), x[thread ^ 1] + x[thread ^ 2])


@witness(ANY_GPU)
def runtime_last_error(library: loaded.Library) -> None:
    errors = integers(3)
    with captured(STDERR):  # the simulator says why
        library.call("launch_too_large", on_host(errors))
    require(errors[0] in (INVALID_VALUE, INVALID_CONFIGURATION), f"the launch left the error {errors[0]}")
    equal("the errors", errors[1:], [errors[0], 0])


@witness(ANY_GPU)
def device_printf(library: loaded.Library) -> None:
    x = rng.standard_normal(40, np.float32)
    with captured(STDOUT) as printed:
        library.call("print", x, len(x))
    expected = [f"thread {t:2}: {x[t]:+.3f} {255 * t:#x} {-(2**40) * t}%" for t in range(1, len(x), 2)]
    require(sorted(printed.getvalue().splitlines()) == expected, f"it printed {printed.getvalue()!r}")


@witness(ANY_GPU)
def device_assert(library: loaded.Library) -> None:
    x: Array = np.ones(40, np.int32)
    library.call("require_positive", x, len(x))
    x[37] = 0
    with captured(STDERR) as printed:
        status = library.status_of("require_positive", x, len(x))
    require(status == ASSERT, f"the error is {status}, not {ASSERT}")
    require("values[threadIdx.x] > 0" in printed.getvalue(), f"it printed {printed.getvalue()!r}")


def check_cooperative(function: str, library: loaded.Library) -> None:
    x = integers(2, 11 * THREADS)
    halves, expected = gpu.Buffer(x), x[0]
    library.call(function, halves, 11, 3)
    for _ in range(3):
        expected = expected + np.roll(expected, -THREADS - 1)
    equal("the sums", halves.read()[1], expected)


def check_cluster(function: str, size: int, library: loaded.Library) -> None:
    x = integers(3, size, THREADS)
    read, written, totals = gpu.output(np.int32, *x.shape), gpu.output(np.int32, *x.shape), gpu.output(np.int32, 3)
    library.call(function, x, read, written, totals, 3 * size)
    equal("what was read", read.read(), np.roll(x, -1, 1))
    equal("what was written", written.read(), -np.roll(x, -1, 1))
    equal("the totals", totals.read(), x.sum((1, 2)))


for function in "cooperative_by_function", "cooperative_by_attribute":
    catalog.add(function, ANY_GPU, partial(check_cooperative, function))
for function, size in ("cluster_by_attribute", 4), ("cluster_by_declaration", 2):
    catalog.add(function, HOPPER, partial(check_cluster, function, size))


@witness(HOPPER)
def multicast(library: loaded.Library) -> None:
    x: Array = integers(4, 32).astype(np.float32)
    matrix, out = gpu.Buffer(x), gpu.output(np.float32, 2, 3, 32)
    library.call("multicast", gpu.tensor_map(matrix, F32.tma, (1, 32), 0), out)
    equal("the rows", out.read(), 2 * x[[[1, 2, 3], [0, 2, 3]]])


@witness(HOPPER)
def asynchronous_stores(library: loaded.Library) -> None:
    x, out = integers(2, THREADS, 4), gpu.output(np.int32, 2, THREADS, 4)
    library.call("asynchronous_stores", x, out)
    equal("the values", out.read(), x[::-1, ::-1])


@witness(HOPPER)
def dependent_launch(library: loaded.Library) -> None:
    x = integers(2, 5 * THREADS)
    halves, expected = gpu.Buffer(x), x[0]
    library.call("dependent_chain", halves, 5, 4)
    for step in range(4):
        expected = 2 * expected[::-1] + step
    equal("the values", halves.read()[0], expected)
