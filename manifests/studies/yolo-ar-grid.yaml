title: "YOLO-AR: the weights of the repulsion loss"
score_on: val
models:
  - {model: "yolo-ar+repulsion:alpha=0.5:beta=0.5", name: "α 0.5, β 0.5"}
  - {model: "yolo-ar+repulsion:alpha=0.1:beta=0.1", name: "α 0.1, β 0.1"}
  - {model: "yolo-ar+repulsion:alpha=0.1:beta=0.5", name: "α 0.1, β 0.5"}
  - {model: "yolo-ar+repulsion:alpha=0.1:beta=1.0", name: "α 0.1, β 1.0"}
  - {model: "yolo-ar+repulsion:alpha=0.5:beta=0.1", name: "α 0.5, β 0.1"}
  - {model: "yolo-ar+repulsion:alpha=0.5:beta=1.0", name: "α 0.5, β 1.0"}
  - {model: "yolo-ar+repulsion:alpha=1.0:beta=0.1", name: "α 1.0, β 0.1"}
  - {model: "yolo-ar+repulsion:alpha=1.0:beta=0.5", name: "α 1.0, β 0.5"}
  - {model: "yolo-ar+repulsion:alpha=1.0:beta=1.0", name: "α 1.0, β 1.0"}
notes:
  - "The paper chose α = β = 0.5 from this grid on its validation set, and gives no figures."
