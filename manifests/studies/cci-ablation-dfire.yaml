title: "CCi-YOLOv8n: CARAFE, CGD and iRMB on D-Fire"
paper: {table: "CCi-YOLOv8n, Table II", dataset: D-Fire}
split: {keep_test: true}
models:
  - model: yolov8n
    published: {precision: 79.3, recall: 69.6, map50: 75.4, map50_95: 43.3}
  - model: cci-carafe
    published: {precision: 79.0, recall: 71.1, map50: 77.8, map50_95: 45.9}
  - model: cci-carafe-cgd
    published: {precision: 78.6, recall: 71.7, map50: 78.2, map50_95: 46.4}
  - model: cci-yolov8n
    published: {precision: 79.5, recall: 71.7, map50: 78.5, map50_95: 46.6}
notes:
  - "The paper states no training settings, so YOLO-AR's are used."
  - "The paper does not say how it split D-Fire. This study keeps the official test images, where the source has them."
