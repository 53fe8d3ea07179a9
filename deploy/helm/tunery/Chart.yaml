apiVersion: v2
name: tunery
description: A fine-tuning service, whose jobs and model deployments run as pods.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
