title: Training on one source, testing on the others
design: cross-source
models: [yolov8n]
