title: "CCi-YOLOv8n: each part against two alternatives"
paper: {table: "CCi-YOLOv8n, Figure 6", dataset: its authors' Web-Fire}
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
  - "Each row is YOLOv8n with one part. The paper shows these results only as a chart, so none is quoted."
