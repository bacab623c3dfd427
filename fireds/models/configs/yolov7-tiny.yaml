# Wang et al. 2022.
activation: nn.LeakyReLU(0.1)
implicit: true # The head has a learned shift and gain.

backbone:
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, TinyELAN, [64]]
  - [-1, 1, nn.MaxPool2d, [2, 2]]
  - [-1, 1, TinyELAN, [128]] # 4: stride 8
  - [-1, 1, nn.MaxPool2d, [2, 2]]
  - [-1, 1, TinyELAN, [256]] # 6: stride 16
  - [-1, 1, nn.MaxPool2d, [2, 2]]
  - [-1, 1, TinyELAN, [512]] # 8

head:
  - [-1, 1, SPPF, [256, 5]] # The same as pools of 5, 9 and 13 between two 1 x 1 convolutions.
  - [8, 1, Conv, [256, 1]]
  - [[9, 10], 1, Concat, [1]]
  - [-1, 1, Conv, [256, 1]] # 12
  - [-1, 1, Conv, [128, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [6, 1, Conv, [128, 1]]
  - [[15, 14], 1, Concat, [1]]
  - [-1, 1, TinyELAN, [128]] # 17
  - [-1, 1, Conv, [64, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [4, 1, Conv, [64, 1]]
  - [[20, 19], 1, Concat, [1]]
  - [-1, 1, TinyELAN, [64]] # 22
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 17], 1, Concat, [1]]
  - [-1, 1, TinyELAN, [128]] # 25
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 1, TinyELAN, [256]] # 28
  - [22, 1, Conv, [128, 3]]
  - [25, 1, Conv, [256, 3]]
  - [28, 1, Conv, [512, 3]]
  - [[29, 30, 31], 1, Detect, [nc]]
