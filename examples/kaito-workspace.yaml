# A KAITO Workspace and its ConfigMap, as a spec. See docs/kaito.md.
#   tunery train chats.jsonl --spec examples/kaito-workspace.yaml --out model
apiVersion: kaito.sh/v1beta1
kind: Workspace
metadata:
  name: support-bot
resource:
  instanceType: Standard_NC24ads_A100_v4
  labelSelector:
    matchLabels:
      apps: support-bot
tuning:
  preset:
    # Small enough for a CPU. KAITO's own names, such as phi-4-mini-instruct, work too.
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  method: lora
  config: support-bot-settings
  input:
    urls:
      - https://data.example/chats.jsonl # Read only if the command has no DATA.
  output:
    image: registry.example/support-bot:1
    imagePushSecret: registry
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: support-bot-settings
data:
  training_config.yaml: |
    training_config:
      LoraConfig:
        r: 16
        lora_alpha: 32
        target_modules: [q_proj, k_proj, v_proj, o_proj]
      TrainingArguments:
        per_device_train_batch_size: 2
        gradient_accumulation_steps: 4
        num_train_epochs: 1
        learning_rate: 2e-4
        lr_scheduler_type: cosine
        load_best_model_at_end: true
      DatasetConfig:
        train_test_split: 0.95
