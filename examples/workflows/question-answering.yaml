# From SQuAD-style files in a bucket to an int8 BERT model that answers a question.
#
#   tunery workflow submit question-answering.yaml --set bucket=s3://YOURS/squad --wait
workflow:
  name: question-answering
  tasks:
  - name: train
    action: train
    spec:
      model: "{{ model }}"
      train: {epochs: {{ epochs }}}
    inputs:
    - url: "{{ bucket }}/train.json"
    - url: "{{ bucket }}/dev.json"
  - name: export
    action: export
    spec: {format: onnx, precision: int8}
    inputs:
    - task: train
    require:
    - train.f1 >= {{ least_f1 }}
  - name: answers
    action: deploy
    spec:
      ask:
      - question: When did the bridge open?
        context: The Forth Bridge crosses an estuary west of Edinburgh. It opened in 1890 and still carries trains.
    inputs:
    - task: export

default-values:
  model: bert-base
  epochs: 1
  least_f1: 0.5
