title: "FDY-YOLO against other detectors on D-Fire"
paper: {table: "FDY-YOLO, Table 4", dataset: D-Fire}
split: {keep_test: true}
baseline: yolov5s
models:
  - model: fdy-yolo
    published: {precision: 90.1, recall: 88.9, map50: 92.6, gflops: 10.6}
  - model: yolov4
    published: {precision: 91.4, recall: 87.4, map50: 91.2, gflops: 154.9}
  - model: yolov5s
    published: {precision: 91.5, recall: 87.5, map50: 91.6, gflops: 16.0}
  - model: yolov6s
    published: {precision: 90.6, recall: 89.1, map50: 92.2, gflops: 13.9}
  - model: yolov7-tiny
    published: {precision: 90.4, recall: 89.2, map50: 92.3, gflops: 13.1}
  - model: yolov8s
    published: {precision: 88.8, recall: 88.1, map50: 92.5, gflops: 28.8}
  - model: faster-rcnn
    published: {precision: 71.4, recall: 90.4, map50: 93.4, gflops: 370.2}
notes:
  - "The paper does not say how it split D-Fire. This study keeps the official test images, where the source has them."
  - "FDY-YOLO's published row repeats the scores of Table 3, which is on another dataset."
  - "yolov7-tiny trains with YOLOv5's assignment of anchors, not the original's SimOTA."
