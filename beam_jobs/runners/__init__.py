"""The ways to run a pipeline: on this machine, on Dataflow, and on Flink or another portable runner."""
