title: "YOLO-AR: CBAM and the repulsion loss"
paper: {table: "YOLO-AR, Table 5", dataset: its authors' ancient-architecture set}
models:
  - {model: yolov8n, published: {map50: 88.0, precision: 88.6, recall: 85.4}}
  - {model: yolov8n+cbam, published: {map50: 89.2, precision: 89.8, recall: 86.5}}
  - {model: yolov8n+repulsion, published: {map50: 88.5, precision: 90.3, recall: 85.6}}
  - {model: yolo-ar, published: {map50: 91.6, precision: 90.7, recall: 89.7}}
