"""Sends a run's curves to TensorBoard, Weights & Biases and MLflow.

Each tracker has a process of its own, which follows `events.jsonl`. So training never waits for one, a
client that hangs can be killed, and a client's settings and output stay out of the caller's process.
"""
