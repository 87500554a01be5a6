description: The intervention at three depths, with ResNet-18's last two blocks trained.
settings:
  backbone: resnet18
  cut: conv5
  batch_size: 16
experiments:
  - name: ablation
    data: office31
    tasks: [amazon->webcam, dslr->amazon]
    methods: [source, ida/conv5, ida/fc6, ida/fc7]
    seeds: [0, 1, 2]
