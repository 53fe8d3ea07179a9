format_version: 1
shared:
  tasks: [image-classification]
  licence: apache-2.0
  methods: [full]
presets:
  resnet-18:
    repository: microsoft/resnet-18
    revision: 65a5785d9156231087c481e0c7dd33a5ff6f7e3e
    config: {model_type: resnet, layer_type: basic, depths: [2, 2, 2, 2], hidden_sizes: [64, 128, 256, 512]}
  resnet-50:
    repository: microsoft/resnet-50
    revision: 34c2154c194f829b11125337b98c8f5f9965ff19
    config: {model_type: resnet, layer_type: bottleneck, depths: [3, 4, 6, 3], hidden_sizes: [256, 512, 1024, 2048]}
  vit-base:
    repository: google/vit-base-patch16-224
    revision: 3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3
    config: {model_type: vit, num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, patch_size: 16, image_size: 224}
  dinov2-small:
    repository: facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
    tasks: [image-classification, semantic-segmentation]
    config: {model_type: dinov2, num_hidden_layers: 12, hidden_size: 384, patch_size: 14, image_size: 518}
  dinov2-base:
    repository: facebook/dinov2-base
    revision: f9e44c814b77203eaa57a6bdbbd535f21ede1415
    tasks: [image-classification, semantic-segmentation]
    config: {model_type: dinov2, num_hidden_layers: 12, hidden_size: 768, patch_size: 14, image_size: 518}
  detr:
    repository: facebook/detr-resnet-50
    revision: 1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b
    tasks: [object-detection]
    config: {model_type: detr, backbone: resnet50}
  segformer-b0:
    repository: nvidia/mit-b0
    tasks: [semantic-segmentation]
    licence: nvidia-non-commercial
    config: {model_type: segformer, depths: [2, 2, 2, 2], hidden_sizes: [32, 64, 160, 256]}
