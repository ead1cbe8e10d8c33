"""The Python face of the tracer and the simulator."""
