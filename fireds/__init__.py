"""From raw fire-detection downloads to tables you can defend."""
