# Mamba-YOLO-T (Wang et al. 2024). MambaBlock takes its width, and whether its first convolution has a bias.
backbone:
  - [-1, 1, MambaStem, [32]]
  - [-1, 1, MambaBlock, [32, true]]
  - [-1, 1, ClueMerge, [64]]
  - [-1, 1, MambaBlock, [64, true]] # 3: stride 8
  - [-1, 1, ClueMerge, [128]]
  - [-1, 3, MambaBlock, [128, true]] # 5: stride 16
  - [-1, 1, ClueMerge, [256]]
  - [-1, 1, MambaBlock, [256, true]]
  - [-1, 1, SPPF, [256, 5]] # 8: stride 32

head:
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 5], 1, Concat, [1]]
  - [-1, 1, MambaBlock, [128, false]] # 11
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 3], 1, Concat, [1]]
  - [-1, 1, MambaBlock, [64, false]] # 14
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 11], 1, Concat, [1]]
  - [-1, 1, MambaBlock, [128, false]] # 17
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 1, MambaBlock, [256, false]] # 20
  - [[14, 17, 20], 1, Detect, [nc]]
