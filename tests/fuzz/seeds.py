"""Good input for each target to start from: some of our own, and the real samples where that folder is present."""

import json
from pathlib import Path

from hpack import Encoder
from hyperframe.frame import DataFrame, HeadersFrame, SettingsFrame

from fuzz.targets import NEXT_FILE, RUN_FILES
from otel_framework.settings import DECLARATIONS

TESTS = Path(__file__).parents[1]
SAMPLES = TESTS.parents[1] / "shared/samples"
SAMPLE_BYTES = 2**17
_SAMPLES = {
    "chrome": ("kineto/mi250*", "paddle_trace/*.json", "mindspore_cpu/*/*.json"),
    "communication": ("msprof/*/communication*.json",),
    "database": ("msprof/*.db", "msprof/*/analysis.db"),
    "table": ("msprof/*.csv", "msprof/*/*_[st]*.csv", "mindspore_cpu/FRAMEWORK/cpu_op*"),
    "xplane": ("xplane/*.pb",),
    "ctest_log": ("ctest_log/*.log",),
}


def trace(*events):
    keys = ("cat", "name", "ts", "dur")
    return json.dumps([{"ph": "X", "pid": 1, "tid": 1, **dict(zip(keys, each, strict=True))} for each in events])


def grpc_reply(body=b"\0\0\0\0\4\x0a\2\x08\3", headers=((":status", "200"),)):
    frames = [
        SettingsFrame(),
        HeadersFrame(1, Encoder().encode(headers), flags=["END_HEADERS"]),
        DataFrame(1, body),
        HeadersFrame(1, Encoder().encode({"grpc-status": "0"}), flags=["END_HEADERS", "END_STREAM"]),
    ]
    return b"".join(frame.serialize() for frame in frames)


def stored_run(**changes):
    (process,) = TESTS.glob("data/format-1/sample/*")
    state, metrics = ((process / name).read_bytes() for name in RUN_FILES[:2])
    return json.dumps(json.loads(state) | changes).encode() + NEXT_FILE + metrics


_SLOW = {"kind": "train", "number": 7, "seconds": 2.5, "usual_s": 0.1, "phase": "data", "stack": None}
_OWN = {
    "chrome": [
        trace(
            ("user_annotation", "ProfilerStep#1", 0, 90),
            ("user_annotation", "enumerate(DataLoader)#next", 1, 9),
            ("cpu_op", "aten::mm", 10, 20.5),
            ("kernel", "ncclAllReduce", 40, 30),
        )
    ],
    "communication": ['{"a@1": {"0-1": {"Transport Type": "HCCS", "Transit Size(MB)": 1.5, "Transit Time(ms)": 2}}}'],
    "table": [
        "Step Id,Name,Type,Start Time(us),Duration(us)\n7,mm_0,MatMul,1736408883704643.212,53.5\n",
        "Computing,Communication(Not Overlapped),Free\n1.5,2,3\n4,5,6\n",
        "Default/Add-op0;HostCpuOps;1000,0.5,7 9000000,0.25,7\n",
    ],
    "call_line": [
        'torch.add(Tensor([2, -1],"float32"), list[1,2.5e3,], tuple(None,"a"), slice(1,2,None), alpha=complex(1,2), )',
        'paddle.cast(Tensor(paddle.Size([3]),"int8",place=Place(gpu:0)), Dtype(float32), -math.inf, Ellipsis, )',
    ],
    "control_request": [
        '{"verb": "stacks", "proof": "00"}',
        '{"verb": "profile", "asked_at": 1.5, "steps": 3, "duration_ms": 5, "options": {"delay_ms": 2}}',
    ],
    "grpc_answer": [grpc_reply()],
    "ctest_log": [
        "1: [Memory Usage (MB)] gpu 0 : Reserved = 2.5, Allocated = 1\n"
        "MAX_GPU_MEMORY_USE=300\nTotal Test time (real) = 1.5 sec\n"
    ],
    "memory_map": ['{"a": {"mem_nvidia": 5000, "time": 1.5, "note": 1}, "b": {"mem_nvidia": 4000}, "c": {"time": 2}}'],
    "size": ["1.5 GiB", "mem_nvidia=512MB", "10%"],
    "setting_variables": [
        "\n".join(f"{each.variable}={each.default or 1}" for each in DECLARATIONS.values()),
        "OTEL_EXPORTER_OTLP_ENDPOINT=http://u:p@[::1]:4318/a?b\nOTEL_EXPORTER_OTLP_HEADERS=a=b%20c,d=e\n"
        "OTEL_EXPORTER_OTLP_PROTOCOL=grpc\nOTEL_EXPORTER_OTLP_TIMEOUT=3\nOTEL_EXPORTER_OTLP_CERTIFICATE=\n"
        "OTEL_TRACES_EXPORTER=otlp,none",
    ],
    "launcher_variables": [
        "RANK=1\nWORLD_SIZE=2\nLOCAL_WORLD_SIZE=2\nTORCHELASTIC_ERROR_FILE=/a/b/c/d/e\nTORCHELASTIC_RESTART_COUNT=1",
        "SLURM_JOB_ID=5\nSLURM_STEP_ID=0\nSLURM_STEP_NUM_TASKS=2\nSLURM_PROCID=1\nPMI_SIZE=2\nMASTER_ADDR=a",
        'TF_CONFIG={"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}',
    ],
    "run_folder": [
        stored_run(),
        stored_run(
            frameworks=[],
            ending=None,
            standstill=_SLOW | {"hung": True},
            slow_steps=[_SLOW],
            explained=[{"cause": "compile", "seconds": 3, "steps": 1, "every": None, "stack": None, "latest": [_SLOW]}],
            memory={"host": {"resident": 5, "limit": 2**40}, "trend": {"host": [[n, n << 25] for n in range(40)]}},
        ),
    ],
}


def own(target):
    return [seed if isinstance(seed, bytes) else seed.encode() for seed in _OWN.get(target, ())]


def samples(target):
    files = (file for pattern in _SAMPLES.get(target, ()) for file in SAMPLES.glob(pattern))
    return [file.read_bytes() for file in files if file.stat().st_size < SAMPLE_BYTES]
