"""The hot path: steps, phases and safe patching. It knows neither the SDK nor any framework."""
