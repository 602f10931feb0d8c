import itertools


def assert_no_overlap(labels):
    """Check that the rendered bounding boxes of `labels` are pairwise disjoint."""
    labels[0].figure.canvas.draw()
    boxes = [label.get_window_extent() for label in labels]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
