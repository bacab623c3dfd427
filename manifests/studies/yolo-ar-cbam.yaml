title: "YOLO-AR: where to put CBAM"
paper: {table: "YOLO-AR, Table 4", dataset: its authors' ancient-architecture set}
ticks: false
models:
  - model: yolov8n
    published: {map50: 88.0, precision: 88.6, recall: 85.4, f1: 86.9, fps: 120}
  - model: yolo-ar-cbam-s
    published: {map50: 87.5, precision: 89.2, recall: 84.8, f1: 86.9, fps: 115}
  - model: yolo-ar-cbam-m
    published: {map50: 88.2, precision: 89.8, recall: 85.5, f1: 87.6, fps: 118}
  - model: yolo-ar-cbam-d
    published: {map50: 88.8, precision: 90.2, recall: 86.0, f1: 87.8, fps: 116}
  - model: yolo-ar-cbam-b
    published: {map50: 89.2, precision: 89.8, recall: 86.5, f1: 88.1, fps: 115}
