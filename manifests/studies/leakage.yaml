title: What leaked scenes add to a score
design: leakage
models: [yolov8n]
