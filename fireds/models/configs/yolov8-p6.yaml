# YOLO-Fire's four-level YOLOv8: Ultralytics' yolov8-p6 with C2f in the neck as well.
# Where a layer is not the one of the same number in YOLOv8: its number there, or null if it is new.
stock_layers:
  {7: null, 8: null, 9: null, 10: 8, 11: 9, 12: null, 14: null, 15: 10, 17: 12, 18: 13, 20: 15, 21: 16, 23: 18,
   24: 19, 26: null, 27: null, 29: null, 30: 22}

backbone:
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 3, C2f, [128, true]]
  - [-1, 1, Conv, [256, 3, 2]]
  - [-1, 6, C2f, [256, true]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]
  - [-1, 6, C2f, [512, true]] # 6: stride 16
  - [-1, 1, Conv, [768, 3, 2]]
  - [-1, 3, C2f, [768, true]] # 8: stride 32
  - [-1, 1, Conv, [1024, 3, 2]]
  - [-1, 3, C2f, [1024, true]]
  - [-1, 1, SPPF, [1024, 5]] # 11: stride 64

head:
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 3, C2f, [768]] # 14
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 3, C2f, [512]] # 17
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 3, C2f, [256]] # 20
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 17], 1, Concat, [1]]
  - [-1, 3, C2f, [512]] # 23
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 14], 1, Concat, [1]]
  - [-1, 3, C2f, [768]] # 26
  - [-1, 1, Conv, [768, 3, 2]]
  - [[-1, 11], 1, Concat, [1]]
  - [-1, 3, C2f, [1024]] # 29
  - [[20, 23, 26, 29], 1, Detect, [nc]]
