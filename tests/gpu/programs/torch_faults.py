"""torch_faults.py TRACE planted|repaired: a training loop under PyTorch's own profiler."""

import sys

import torch


def log_loss(loss):
    return loss.item()


def main(trace, twin):
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.001), torch.randn(4096, 2048, device="cuda")
    schedule = torch.profiler.schedule(wait=0, warmup=5, active=20, repeat=1)
    with torch.profiler.profile(schedule=schedule, with_stack=True) as profile:
        for _ in range(25):
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if twin == "planted":
                log_loss(loss)
            profile.step()
    profile.export_chrome_trace(trace)


if __name__ == "__main__":
    main(*sys.argv[1:])
