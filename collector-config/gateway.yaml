# Makes collector.yaml ask for a token: --config=collector.yaml --config=gateway.yaml
extensions:
  bearertokenauth:
    filename: ${env:TOKEN_FILE}

receivers:
  otlp:
    protocols:
      grpc:
        auth:
          authenticator: bearertokenauth
      http:
        auth:
          authenticator: bearertokenauth

service:
  extensions: [health_check, file_storage, bearertokenauth]
