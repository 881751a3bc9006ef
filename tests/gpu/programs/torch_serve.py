"""torch_serve.py eager|graph: repeats a step, and checks its result, until a line comes on standard input."""

import select
import sys

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).cuda()
batch = torch.randn(256, 512, device="cuda")


def step():
    model.zero_grad(set_to_none=False)
    model(batch).square().mean().backward()


with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        step()
torch.cuda.synchronize()
expected = model[0].weight.grad.clone()
if sys.argv[1] == "graph":
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay


def checked_step():
    with torch.cuda.nvtx.range("step"):
        step()
    assert torch.allclose(model[0].weight.grad, expected)


checked_step()  # The first loads kernels, which can outlast a short attach.
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    checked_step()
print("sound")
