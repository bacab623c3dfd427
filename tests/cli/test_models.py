def test_models_shows_measured_beside_published(cli):
    rows = {row["name"]: row for row in cli("models", "--format", "json").rows}
    assert (rows["yolo-ar"]["paper"], rows["yolo-ar"]["params"]) == ("YOLO-AR", 3_019_528)
    assert (rows["yolo-fire-ab"]["params_fused"], rows["yolo-fire-ab"]["published_params"]) == (20_217_976, 15_217_976)
    assert (rows["fdy-yolo"]["published_params"], rows["fdy-yolo"]["published_gflops"]) == (None, 10.6)
    assert "bowfire" in cli("models").out


def test_a_combination_is_measured_and_has_no_published_size(cli):
    (row,) = cli("models", "--model", "yolo-ar+wiou:delta=2", "--format", "json").rows
    assert (row["params"], row["published_params"]) == (3_019_528, None)
    assert row["definition"] == "yolov8n+cbam+wiou:delta=2.0+repulsion"


def test_an_unknown_model_is_the_users_mistake(cli):
    assert "Did you mean yolo-ar" in cli("models", "--model", "yoloar", status=2).err
