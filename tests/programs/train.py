"""Fits a line with several processes and DataLoader workers. Start it with torchrun."""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def main() -> None:
    cards = torch.cuda.device_count()
    if os.environ.get("GPUPORT_DEVICE") == "cuda" and not cards:
        raise SystemExit("the job has a GPU, and PyTorch sees none")
    device = torch.device(f"cuda:{int(os.environ['LOCAL_RANK']) % cards}" if cards else "cpu")
    # NCCL needs a card for each process.
    dist.init_process_group("nccl" if cards >= int(os.environ["WORLD_SIZE"]) else "gloo")

    torch.manual_seed(0)
    inputs, truth = torch.randn(4096, 16), torch.randn(16, 1)
    data = TensorDataset(inputs, inputs @ truth)
    loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data), num_workers=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1, bias=False).to(device))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch, wanted in loader:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(batch.to(device)), wanted.to(device)).backward()
        optimiser.step()

    error = (model.module.weight.detach() - truth.T.to(device)).abs().max()
    dist.all_reduce(error, dist.ReduceOp.MAX)
    if not error < 0.01:
        raise SystemExit(f"the model is off by {error}")
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} processes learned the same model on {device.type}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
