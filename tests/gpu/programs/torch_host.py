"""torch_host.py FAULT: a training loop whose host holds the GPU up, or with `none` does not."""

import sys
import time

import torch

FAULT = sys.argv[1]
ROWS = torch.randn(256, 2048)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 150

    def __getitem__(self, index):
        if FAULT in ["sleep", "workers"]:
            time.sleep(0.04)  # sleep
        return index


def collate(indices):
    for _ in range(FAULT == "collate"):
        sum(range(1_500_000))  # collate
    return indices


def main():
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.001), ROWS.repeat(16, 1).cuda()
    for _ in torch.utils.data.DataLoader(Rows(), collate_fn=collate, num_workers=2 * (FAULT == "workers")):
        loss = model(batch).square().mean()  # forward
        loss.backward()
        optimizer.step()  # step
        optimizer.zero_grad()
        if FAULT == "item":
            loss.item()  # item
            sum(range(60_000))
    torch.cuda.synchronize()


main()
