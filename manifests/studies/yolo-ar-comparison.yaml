title: "YOLO-AR against other detectors"
paper: {table: "YOLO-AR, Table 3", dataset: its authors' ancient-architecture set}
baseline: yolov8n
models:
  - model: faster-rcnn
    published: {params_m: 41.35, gflops: 180.0, fps: 24, precision: 72.1, recall: 69.8, map50: 71.1}
  - model: bowfire
    published: {precision: 68.5, recall: 71.2, map50: 65.4}
  - model: yolov3
    published: {params_m: 61.9, gflops: 154.6, fps: 58, precision: 82.3, recall: 78.5, map50: 80.1}
  - model: yolov8n
    published: {params_m: 3.01, gflops: 8.19, fps: 120, precision: 88.6, recall: 85.4, map50: 88.0}
  - model: yolov8n+cbam
    published: {params_m: 3.02, gflops: 8.20, fps: 115, precision: 89.8, recall: 86.5, map50: 89.2}
  - model: yolo-ar
    published: {params_m: 3.02, gflops: 8.20, fps: 112, precision: 90.7, recall: 89.7, map50: 91.6}
notes:
  - "The paper does not define its Fire-YOLOv3. Plain YOLOv3 has the published size, and stands in."
  - "BoWFire has no smoke class, so it scores 0 on smoke."
