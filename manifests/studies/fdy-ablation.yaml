title: "FDY-YOLO: FaB-C3, DySample and MPDIoU"
paper: {table: "FDY-YOLO, Table 3", dataset: its authors' cargo-compartment set}
models:
  - model: yolov5s
    published: {precision: 89.9, recall: 90.1, map50: 91.8, gflops: 16.0}
  - model: fdy-fab
    published: {precision: 87.4, recall: 85.4, map50: 90.4, gflops: 9.6}
  - model: fdy-dysample
    published: {precision: 88.9, recall: 88.1, map50: 92.1, gflops: 16.5}
  - model: fdy-mpdiou
    published: {precision: 89.9, recall: 90.2, map50: 92.2, gflops: 16.0}
  - model: fdy-fab-dysample
    published: {precision: 88.4, recall: 89.5, map50: 91.6, gflops: 10.2}
  - model: fdy-fab-mpdiou
    published: {precision: 88.7, recall: 89.8, map50: 91.7, gflops: 9.6}
  - model: fdy-dysample-mpdiou
    published: {precision: 92.1, recall: 86.7, map50: 92.9, gflops: 16.5}
  - model: fdy-yolo
    published: {precision: 90.1, recall: 88.9, map50: 92.6, gflops: 10.6}
notes:
  - "The published 9.6 GFLOPs cannot be right: with no bottlenecks at all, YOLOv5s still has 10.1."
