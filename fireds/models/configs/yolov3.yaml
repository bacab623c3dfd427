# Redmon and Farhadi 2018. Ultralytics' yolov3 has 3 x 3 where this has 1 x 1, and 104 M parameters.
activation: nn.LeakyReLU(0.1)

backbone:
  - [-1, 1, Conv, [32, 3, 1]]
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, Bottleneck, [64, true, 1, [1, 3]]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 2, Bottleneck, [128, true, 1, [1, 3]]]
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 8, Bottleneck, [256, true, 1, [1, 3]]] # 6: stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 8, Bottleneck, [512, true, 1, [1, 3]]] # 8: stride 16
  - [-1, 1, Conv, [1024, 3, 2]]
  - [-1, 4, Bottleneck, [1024, true, 1, [1, 3]]]

head:
  - [-1, 1, AlternatingConvs, [512, 5]]
  - [-1, 1, Conv, [1024, 3]] # 12
  - [-2, 1, Conv, [256, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [256, 5]]
  - [-1, 1, Conv, [512, 3]] # 17
  - [-2, 1, Conv, [128, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [128, 5]]
  - [-1, 1, Conv, [256, 3]] # 22
  - [[22, 17, 12], 1, Detect, [nc]]
