"""Two ranks on NCCL. Where there is only one GPU, they share it and exchange through the loopback interface."""

import pytest

pytestmark = pytest.mark.usefixtures("cuda")

TORCHRUN = {"python": ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"), "NCCL_SOCKET_IFNAME": "lo"}
LOOP = """
import os, time, torch
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

rank = int(os.environ["RANK"])
if torch.cuda.device_count() == 1:  # NCCL refuses two ranks on one GPU, unless it takes them for two hosts
    os.environ |= {"NCCL_HOSTID": f"rank{rank}", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
torch.cuda.set_device(rank % torch.cuda.device_count())
torch.distributed.init_process_group("nccl")
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Linear(256, 64)).cuda()
x = torch.randn(32, 64, device="cuda") + rank

def upload(seconds):
    time.sleep(seconds * rank)

def learn(steps, wrap=DistributedDataParallel, after=bool):
    model = wrap(net)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        loss.item()
        after(step)
    torch.distributed.destroy_process_group()
"""


@pytest.mark.alone
@pytest.mark.parametrize("wrap", ["DistributedDataParallel", "fully_shard"])
def test_a_straggler(job, wrap):
    job.run(f"{LOOP}net[0].register_forward_hook(lambda *_: upload(0.04))\nlearn(60, {wrap})", **TORCHRUN)
    summary = job.summary()
    (finding,) = summary["findings"]
    assert (finding["kind"], finding["rank"], finding["phase"]) == ("straggler", 1, "forward")
    assert "They wait" in finding["message"] and "These are device times" in finding["message"]
    assert finding["evidence"]["function"] == "upload" and all(each["limit"] for each in summary["memory"]["gpus"])


@pytest.mark.alone
def test_a_rank_that_stands_still_and_then_goes_on(job):
    script = "learn(40, after=lambda step: step == 30 and upload(8))"
    process = job.start(LOOP + script, OTEL_FRAMEWORK_HANG_SECONDS=3, **TORCHRUN)
    assert job.wait_for_finding("hang", "inside upload", "has not reached the collective")["rank"] == 1
    job.finish(process)
    (finding,) = (each for each in job.summary()["findings"] if each["kind"] == "slow_step")
    assert (finding["rank"], finding["step"]) == (1, 30) and "all slow" not in finding["message"]
    logged = [each for each in job.stored().logs("ml.finding") if each["ml.finding.kind"] == "slow_step"]
    assert [each.resource["ml.rank"] for each in logged] == [1]


@pytest.mark.alone
def test_ranks_that_make_different_collectives(job):
    script = """
def share(step):
    if step == 30 and not rank:
        torch.distributed.broadcast(torch.ones(5, device="cuda"), 0)
        torch.distributed.all_gather([x.clone(), x.clone()], x)

learn(40, after=share)
"""
    job.start(LOOP + script, OTEL_FRAMEWORK_HANG_SECONDS=3, **TORCHRUN)
    assert job.wait_for_finding("collective_mismatch", "broadcast, inside share", "Rank 1 called all_reduce")
