"""A small GPT-2 under the Hugging Face Trainer, with the problem that PROBLEM names. It knows of no tool.

With `turns`, it runs some steps for each line of its input, and prints their median CPU time.
"""

import json
import os
import statistics
import sys
import tempfile
import time

import torch
import transformers

PROBLEM = os.environ["PROBLEM"]
STEPS, TURN_STEPS = 300, 10
kept = []


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if PROBLEM == "slow_dataset":
            time.sleep(0.01)
        tokens = torch.randint(1000, (32,))
        return {"input_ids": tokens, "labels": tokens}


def log_weights(model):
    json.dumps(model.transformer.wte.weight[:400].tolist())


class Problems(transformers.TrainerCallback):
    def __init__(self):
        self.times, self.began = [], 0

    def on_step_end(self, args, state, control, model, **kwargs):
        if PROBLEM == "slow_callback":
            log_weights(model)
        elif PROBLEM == "leak":
            kept.append(torch.ones(500_000))
        elif PROBLEM == "nan" and state.global_step == 100:
            model.transformer.wpe.weight.data[0, 0] = float("nan")
        elif PROBLEM == "turns":
            self.times.append(time.thread_time() - self.began)
            if len(self.times) == TURN_STEPS:
                print(json.dumps({"step": statistics.median(self.times), "cpu": time.thread_time()}), flush=True)
                self.times, control.should_training_stop = [], not sys.stdin.readline()
            self.began = time.thread_time()


torch.set_num_threads(1)
torch.manual_seed(0)
torch.autograd.set_detect_anomaly(PROBLEM == "anomaly")
config = transformers.GPT2Config(vocab_size=1000, n_positions=32, n_embd=64, n_layer=2, n_head=2)
with tempfile.TemporaryDirectory() as folder:
    settings = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        max_steps=10**5 if PROBLEM == "turns" else STEPS,
        learning_rate=0.0 if PROBLEM == "zero_rate" else 1e-3,
        save_strategy="steps" if PROBLEM == "checkpoints" else "no",
        save_steps=1,
        save_total_limit=1,
        logging_strategy="no",
        disable_tqdm=True,
    )
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, settings, train_dataset=Texts(), callbacks=[Problems]).train()
