# Bochkovskiy et al. 2020. The backbone's layers use Mish.
activation: nn.LeakyReLU(0.1)
anchors:
  - [12, 16, 19, 36, 40, 28]
  - [36, 75, 76, 55, 72, 146]
  - [142, 110, 192, 243, 459, 401]

backbone:
  - [-1, 1, MishConv, [32, 3]]
  - [-1, 1, CSPStage, [64, 1, true]]
  - [-1, 1, CSPStage, [128, 2]]
  - [-1, 1, CSPStage, [256, 8]] # 3: stride 8
  - [-1, 1, CSPStage, [512, 8]] # 4: stride 16
  - [-1, 1, CSPStage, [1024, 4]]

head:
  - [-1, 1, AlternatingConvs, [512, 3]]
  - [-1, 1, nn.MaxPool2d, [5, 1, 2]] # Chained, these are the pools of 5, 9 and 13.
  - [-1, 1, nn.MaxPool2d, [5, 1, 2]]
  - [-1, 1, nn.MaxPool2d, [5, 1, 2]]
  - [[9, 8, 7, 6], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [512, 3]] # 11
  - [-1, 1, Conv, [256, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [4, 1, Conv, [256, 1]]
  - [[14, 13], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [256, 5]] # 16
  - [-1, 1, Conv, [128, 1]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [3, 1, Conv, [128, 1]]
  - [[19, 18], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [128, 5]] # 21
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 16], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [256, 5]] # 24
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 11], 1, Concat, [1]]
  - [-1, 1, AlternatingConvs, [512, 5]] # 27
  - [21, 1, Conv, [256, 3]]
  - [24, 1, Conv, [512, 3]]
  - [27, 1, Conv, [1024, 3]]
  - [[28, 29, 30], 1, Detect, [nc]]
