# Hyper-YOLO-S (Feng et al. 2024). MixedAggregation takes width, repeats, shortcut and kernel.
backbone:
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, MixedAggregation, [64, 1, true, 3]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 1, MixedAggregation, [128, 2, true, 5]] # 4: stride 8
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 1, MixedAggregation, [256, 2, true, 5]] # 6: stride 16
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 1, MixedAggregation, [512, 1, true, 3]]
  - [-1, 1, SPPF, [512, 5]] # 9: stride 32

head:
  - [0, 1, nn.AvgPool2d, [8]]
  - [2, 1, nn.AvgPool2d, [4]]
  - [4, 1, nn.AvgPool2d, [2]]
  - [9, 1, nn.Upsample, [null, 2, nearest]]
  - [[10, 11, 12, 6, 13], 1, Concat, [1]]
  - [-1, 1, Conv, [256, 1]]
  - [-1, 1, HypergraphConv, [256, 8]]
  - [-1, 1, MixedAggregation, [256, 1, true, 3]] # 17: all five stages, at stride 16
  - [-1, 1, nn.AvgPool2d, [2]]
  - [[-1, 9], 1, Concat, [1]]
  - [-1, 1, Conv, [512, 1]] # 20
  - [[17, 6], 1, Concat, [1]]
  - [-1, 1, MixedAggregation, [256, 1, false, 3]] # 22
  - [17, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, MixedAggregation, [128, 1, false, 3]] # 25
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 22], 1, Concat, [1]]
  - [-1, 1, MixedAggregation, [256, 1, false, 3]] # 28
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 20], 1, Concat, [1]]
  - [-1, 1, C2f, [512]] # 31
  - [[25, 28, 31], 1, Detect, [nc]]
