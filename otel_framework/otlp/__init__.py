"""An OTLP client: endpoint settings, the protobuf and JSON encodings, and the HTTP and gRPC transports."""
