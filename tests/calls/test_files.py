"""The list of APIs that is read, and the call file that is written."""

import multiprocessing
from collections import deque

import pytest

from otel_framework.calls.capture import CallFile
from otel_framework.calls.choice import read_choice

NAMES = ["paddle.abs", "paddle.Tensor.__add__"]


@pytest.mark.parametrize(
    "content",
    [
        b"apis:\n  - paddle.abs\n  - paddle.Tensor.__add__\n",
        b"\xef\xbb\xbf# Ours\r\nAPIs:\r\n\r\n- 'paddle.abs '  # twice\r\n- paddle.abs\r\n-\r\n- paddle.Tensor.__add__",
        b"---\ntitle: Ours\napis: [paddle.abs, paddle.Tensor.__add__]",
        "- paddle.abs\n- paddle.Tensor.__add__\n".encode("utf-16"),
    ],
)
def test_a_list_as_people_save_it(tmp_path, content):
    (tmp_path / "my api.YAML").write_bytes(content)
    assert read_choice("my api.YAML", tmp_path) == (NAMES, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("names:\n- paddle.abs", "the file needs an `apis:` key"),
        ("apis:\n\t- paddle.abs", "line 2"),
        ("apis: " + "[" * 5000, "recursion"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=["missing", "other key", "tab", "deep", "large"],
)
def test_a_bad_list_is_named_and_the_rest_is_used(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "api.yaml").write_text(content)
    chosen, (problem,) = read_choice("api.yaml, Layers,torch.add  torch.Tensor.*", tmp_path)
    assert chosen == ["layers", "torch.add", "torch.Tensor.*"]
    assert "api.yaml" in problem and cause in problem


def write_as_a_rank(path, rank):
    file = CallFile(path)
    for index in range(100):
        lines = deque([f"shared({index}, {'1, ' * 3000})", f"own({rank}, {index}, )"])
        while lines:
            file.append(lines, last_chance=False)


def test_ranks_share_a_file_without_garbling_or_repeating(tmp_path):
    path = tmp_path / "calls.txt"
    path.write_text("own(0, 0, )\ntorn(")
    ranks = [multiprocessing.get_context("fork").Process(target=write_as_a_rank, args=(path, r)) for r in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    shared = [f"shared({index}, {'1, ' * 3000})" for index in range(100)]
    own = [f"own({rank}, {index}, )" for rank in range(4) for index in range(100)]
    assert sorted(path.read_text().splitlines()) == sorted([*shared, *own, "torn("])
