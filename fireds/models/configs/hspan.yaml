# HS-PAN, as a neck for YOLOv8's backbone.
stock_layers: {25: 22} # The head. No layer of this neck has a namesake in YOLOv8's.

head:
  - [9, 1, ScreenedLateral, [256]] # 10: stride 32
  - [6, 1, ScreenedLateral, [256]] # 11: stride 16
  - [4, 1, ScreenedLateral, [256]] # 12: stride 8
  - [10, 1, nn.ConvTranspose2d, [256, 3, 2, 1, 1]]
  - [[-1, 11], 1, Concat, [1]]
  - [-1, 1, ScreenedFusion, [256]] # 15
  - [-1, 1, nn.ConvTranspose2d, [256, 3, 2, 1, 1]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 1, ScreenedFusion, [256]] # 18
  - [-1, 1, BiasedConv, [256, 3, 2, 1]]
  - [[-1, 15], 1, Concat, [1]]
  - [-1, 1, ScreenedFusion, [256]] # 21
  - [-1, 1, BiasedConv, [256, 3, 2, 1]]
  - [[-1, 10], 1, Concat, [1]]
  - [-1, 1, ScreenedFusion, [256]] # 24
  - [[18, 21, 24], 1, Detect, [nc]]
