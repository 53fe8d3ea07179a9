"""OpenAI's fine-tuning API, over the same datasets, jobs and deployments. An id is the same in both."""
