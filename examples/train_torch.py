"""A small character-level transformer that learns from Python's own documentation. It knows nothing of telemetry."""

import tempfile
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

CONTEXT, WIDTH = 32, 64


class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.places = nn.Embedding(256, WIDTH), nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, text):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.block(self.letters(text[:, :-1]) + self.places, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), text[:, 1:])


torch.manual_seed(0)
text = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode()))
lines = TensorDataset(text.unfold(0, CONTEXT + 1, CONTEXT)[:4000])
training, validation = (DataLoader(part, batch_size=32, shuffle=True) for part in random_split(lines, [0.8, 0.2]))
model = Speller()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(3):
    model.train()
    for (batch,) in training:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
    with tempfile.TemporaryFile() as file:
        torch.save(model.state_dict(), file)
    model.eval()
    with torch.no_grad():
        loss = sum(model(batch) for (batch,) in validation) / len(validation)
    print(f"epoch {epoch}: validation loss {loss:.2f}")
