"""What a step of a real model gains. Run it under `opentelemetry-instrument`.

Telemetry is switched on and off between the steps of one run, in both orders. The gain is the median of the pairs.
"""

import statistics
import sys
import tempfile
import time

import torch
from torch import nn

import measured

SHARE = 0.01


class Turns:
    """Told of each step's end. A turn is some steps that warm the interpreter again, and one that is timed."""

    def __init__(self, warm_up):
        self.switch, self.warm_up = measured.ours(), warm_up
        self.steps = self.traced = self.ended = 0
        self.times = {True: [], False: []}
        self.on, self.background = True, None

    def step_ended(self):
        turn, place = divmod(self.steps, self.warm_up + 1)
        self.steps, self.traced = self.steps + 1, self.traced + self.on
        if place == self.warm_up:
            self.times[self.on].append(time.thread_time_ns() - self.ended)
            self.on = (turn + 2) % 4 < 2
            self.switch(self.on)
        if turn == 4 and self.background is None:
            self.background = -measured.background_time(), -time.thread_time_ns()
        self.ended = time.thread_time_ns()

    def report(self, title):
        from otel_framework.distro import session

        recorder = session.running().process.recorder
        recorder.drain()
        if abs(recorder.progress()[0] - self.traced) > 1:
            raise SystemExit(f"{recorder.progress()[0]} of {self.traced} steps were seen")
        gains = [on / off - 1 for on, off in zip(self.times[True], self.times[False], strict=False)][2:]
        gains = list(map(statistics.mean, zip(gains[::2], gains[1::2], strict=False)))
        low, median, high = statistics.quantiles(gains)
        background = (measured.background_time() + self.background[0]) / (time.thread_time_ns() + self.background[1])
        gain, error = median + background, 0.93 * (high - low) / len(gains) ** 0.5
        step = statistics.median(self.times[False]) / 1e6
        print(f"{title}: a step of {step:.1f} ms gains {gain:.2%} ± {error:.2%} ({background:.2%} in the background).")
        print(f"Target: under {SHARE:.0%}: {'met' if gain + error < SHARE else 'MISSED'}.")
        return gain + error < SHARE


def small_modules():
    model = nn.Sequential(*(each for _ in range(250) for each in (nn.Linear(16, 16), nn.Tanh())))
    optimizer, turns, x = torch.optim.Adam(model.parameters()), Turns(warm_up=1), torch.randn(8, 16)
    for _ in range(2400):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        turns.step_ended()
    return turns.report("500 small modules")


def distilgpt2():
    import transformers

    class Switching(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            turns.step_ended()

    model, turns = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), Turns(warm_up=0)
    tokens = torch.randint(model.config.vocab_size, (400, 32))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    schedule = transformers.get_constant_schedule(optimizer)
    del optimizer.step  # the schedule's copy of it could not be switched
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, per_device_train_batch_size=1, num_train_epochs=1, save_strategy="no", disable_tqdm=True
        )
        data = [{"input_ids": row, "labels": row} for row in tokens]
        transformers.Trainer(
            model, settings, train_dataset=data, optimizers=(optimizer, schedule), callbacks=[Switching]
        ).train()
    return turns.report("distilgpt2 with the Hugging Face Trainer")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    raise SystemExit(not {"small_modules": small_modules, "distilgpt2": distilgpt2}[sys.argv[1]]())
