"""A workflow, once its file has been rendered: its form, its graph, and each task as a step to run."""
