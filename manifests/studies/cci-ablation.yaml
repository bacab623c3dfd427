title: "CCi-YOLOv8n: CARAFE, CGD and iRMB"
paper: {table: "CCi-YOLOv8n, Table II", dataset: its authors' Web-Fire}
models:
  - model: yolov8n
    published: {precision: 63.4, recall: 68.7, map50: 68.4, map50_95: 38.4}
  - model: cci-carafe
    published: {precision: 69.0, recall: 65.8, map50: 70.3, map50_95: 40.0}
  - model: cci-carafe-cgd
    published: {precision: 69.1, recall: 68.8, map50: 70.9, map50_95: 40.0}
  - model: cci-yolov8n
    published: {precision: 69.2, recall: 68.8, map50: 72.0, map50_95: 41.0}
notes:
  - "The paper states no training settings, so YOLO-AR's are used."
