"""torch_cases.py NAME: small PyTorch programs whose right recordings are known."""

import ctypes
import multiprocessing
import os
import select
import signal
import sys
import time

import torch


def launch(count):
    """Runs `count` kernels, after one that fills the tensor."""
    values = torch.ones(1024, device="cuda")
    for _ in range(count):
        values.mul_(2)
    return values


def small_model():
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2).cuda()


def ranges():
    model, data = small_model(), torch.randn(8, 128, 256)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(5):
        with torch.cuda.nvtx.range("step"):
            with torch.cuda.nvtx.range("forward"):
                loss = model(data.cuda()).square().mean()
            with torch.cuda.nvtx.range("backward"):
                loss.backward()
            with torch.cuda.nvtx.range("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            loss.item()


def compiled():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 8)).cuda()
    # Autotuning would launch a different number of kernels each time.
    model = torch.compile(model, options={"triton.autotune_pointwise": False})
    with torch.no_grad():
        for _ in range(20):
            model(torch.randn(64, 256, device="cuda"))
    torch.cuda.synchronize()


def own_profiler():
    launch(100)
    if sys.argv[2:] == ["wait"]:
        input()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        launch(30)
        torch.cuda.synchronize()
    torch.cuda.nvtx.mark("after")
    print(sum(row.count for row in profile.key_averages() if "elementwise_kernel" in row.key))


def graph_that_adds_10(values):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(10):
            values.add_(1)
    return graph


def graph_and_own_profiler():
    values = torch.zeros(1024, device="cuda").add_(0)
    graph = graph_that_adds_10(values)
    graph.replay()
    if sys.argv[2:] == ["wait"]:
        print("ready", flush=True)
        input()
    graph.replay()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(3):
            graph.replay()
        torch.cuda.synchronize()
    graph.replay()
    kernels = sum(row.count for row in profile.key_averages() if "elementwise_kernel" in row.key)
    print(f"value={values[0]:.0f} kernels={kernels}")


def graphs_after_another_profiler():
    """The profiler leaves CUPTI running, and one graph then rests until a line comes."""
    values = torch.zeros(2, 1024, device="cuda").add_(0)
    resting, busy = map(graph_that_adds_10, values)
    cupti = ctypes.CDLL(f"libcupti.so.{torch.version.cuda.split('.')[0]}")
    buffer, word, kernels = ctypes.create_string_buffer(1 << 20), ctypes.POINTER(ctypes.c_size_t), 10

    @ctypes.CFUNCTYPE(None, word, word, word)
    def lend(address, size, limit):
        address[0], size[0], limit[0] = ctypes.addressof(buffer), len(buffer), 0

    take = ctypes.CFUNCTYPE(None)(lambda: None)
    assert cupti.cuptiActivityRegisterCallbacks(lend, take) == 0
    for switch in [cupti.cuptiActivityEnable, cupti.cuptiActivityDisable]:
        assert switch(kernels) == 0
        resting.replay()
        torch.cuda.synchronize()
    cupti.cuptiActivityFlushAll(1)
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.001)[0]:
        busy.replay()
    resting.replay()
    print(f"value={values[0, 0]:.0f}")


def launch_and_vanish():
    launch(500)
    os._exit(0)


def run_child(method, target, *arguments):
    child = multiprocessing.get_context(method).Process(target=target, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def grandchild():
    run_child("fork", run_child, "fork", launch_and_vanish)


def start_methods():
    for count, method in enumerate(["fork", "spawn", "forkserver"], 1):
        run_child(method, launch, count * 100)


def rank():
    launch(100 * (int(os.environ["RANK"]) + 1))


def all_reduce():
    """Rank 1 comes 50 ms late to each of 40."""
    own = int(os.environ["RANK"])
    if torch.cuda.device_count() == 1:
        # NCCL refuses two ranks of one host on one GPU.
        os.environ.update(NCCL_HOSTID=f"host{own}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    device = torch.device("cuda", own % torch.cuda.device_count())
    torch.distributed.init_process_group("nccl", device_id=device)
    values = torch.ones(1024, device=device)
    for _ in range(40):
        with torch.cuda.nvtx.range("input"):
            time.sleep(0.05 * own)
        torch.distributed.all_reduce(values)
        torch.cuda.synchronize(device)
    assert values.mul_(2)[0].item() == 2**41
    torch.distributed.destroy_process_group()


def until_interrupted():
    values = launch(10)
    print("ready", flush=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while True:
        values.mul_(2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
