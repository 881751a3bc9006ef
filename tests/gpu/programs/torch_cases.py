"""torch_cases.py NAME: small PyTorch programs whose right recordings are known."""

import multiprocessing
import os
import signal
import sys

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


def until_interrupted():
    values = launch(10)
    print("ready", flush=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while True:
        values.mul_(2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
