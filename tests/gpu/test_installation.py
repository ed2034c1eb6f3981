"""It needs no GPU, so it tells a broken installation from a fault in the GPU code."""


def test_a_job_on_the_cpu_is_counted(job, machine):
    script = """
        import torch
        net = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            net(torch.ones(3, 2)).sum().backward()
            optimizer.step()
    """
    job.run(script)
    assert (job.summary()["steps"], job.summary()["samples"]) == (5, 15)
