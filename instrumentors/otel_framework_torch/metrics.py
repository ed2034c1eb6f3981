"""PyTorch's own counters, as they are published."""

from otel_framework.instrumentor import Metric

# By their keys in torch.cuda.memory_stats().
ALLOCATOR = {
    "num_alloc_retries": Metric(
        "torch.allocator.retries", "counter", "{retry}", "Allocations that had to empty the cache, by `ml.device`."
    ),
    "num_ooms": Metric("torch.allocator.ooms", "counter", "{error}", "Out-of-memory errors, by `ml.device`."),
    "num_device_alloc": Metric(
        "torch.allocator.mallocs", "counter", "{call}", "Requests to the driver, by `ml.device`."
    ),
}
FRAGMENTED = Metric("torch.allocator.fragmented", "updowncounter", "By", "Free, but in split blocks, by `ml.device`.")
# By their group and key in dynamo's counters; None is the whole group.
COMPILER = {
    ("frames", "total"): Metric("torch.compile.frames", "counter", "{frame}", "Frames that dynamo tried to compile."),
    ("stats", "unique_graphs"): Metric("torch.compile.graphs", "counter", "{graph}", "Graphs that it captured."),
    ("graph_break", None): Metric("torch.compile.graph_breaks", "counter", "{break}", "Graph breaks."),
    ("inductor", "fxgraph_cache_hit"): Metric("torch.compile.cache_hits", "counter", "{graph}", "In Inductor's cache."),
    ("inductor", "fxgraph_cache_miss"): Metric("torch.compile.cache_misses", "counter", "{graph}", "Not in it."),
}
METRICS = (*ALLOCATOR.values(), FRAGMENTED, *COMPILER.values())
