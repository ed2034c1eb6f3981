"""From steps to telemetry: totals, the keep rule, spans and metrics, and the threads that ship them."""
