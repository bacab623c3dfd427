title: "CCi-YOLOv8n: each part against two alternatives on D-Fire"
paper: {table: "CCi-YOLOv8n, Figure 6", dataset: D-Fire}
split: {keep_test: true}
ticks: false
models:
  - yolov8n
  - cci-carafe
  - cci-dysample
  - cci-hspan
  - cci-cgd
  - cci-adown
  - cci-spdconv
  - cci-irmb
  - cci-rvb
  - cci-pki
notes:
  - "The paper states no training settings, so YOLO-AR's are used."
  - "The paper does not say how it split D-Fire. This study keeps the official test images, where the source has them."
  - "Each row is YOLOv8n with one part. The paper shows these results only as a chart, so none is quoted."
