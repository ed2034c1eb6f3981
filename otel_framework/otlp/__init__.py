"""The OTLP wire: its two encodings, its endpoints and its two transports."""
