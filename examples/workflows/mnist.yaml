# Your own script, with a dataset in and out, checkpoints, a secret and TensorBoard.
#
#   tunery credentials set wandb --payload api_key=env:WANDB_API_KEY
#   tunery workflow submit mnist.yaml --dataset mnist=digits.csv.gz --set bucket=s3://YOURS
#   tunery workflow port-forward ID train --port 6006
workflow:
  name: mnist
  resources:
    default: {cpu: 2, memory: 4Gi, storage: 2Gi}
  tasks:
  - name: train
    image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
    command: [sh, -e, /tmp/entry.sh]
    environment:
      WANDB_MODE: "{{ wandb_mode }}"
    credentials:
      wandb: {WANDB_API_KEY: api_key}
    files:
    - {path: /tmp/mnist.py, localpath: mnist.py}
    - path: /tmp/entry.sh
      contents: |
        python -c 'import tensorboard, wandb' 2>/dev/null || pip install --quiet tensorboard wandb
        python -m tensorboard.main --logdir /tmp/logs --port {{ port }} --load_fast false &
        python /tmp/mnist.py --data {{input:0}}/mnist --out {{output}} \
          --checkpoints /tmp/checkpoints --logs /tmp/logs --epochs {{ epochs }}
    inputs:
    - dataset: {name: mnist}
    outputs:
    - dataset: {name: mnist-model, path: model}
    checkpoint:
    - path: /tmp/checkpoints
      url: "{{ bucket }}/{{workflow_id}}"
      frequency: 10s
      regex: .*\.pt

default-values:
  epochs: 60
  port: 6006
  wandb_mode: offline
