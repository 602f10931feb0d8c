import pytest

from stgraph.model_selection.benchmark_protocols import PROTOCOLS, read_published_scores


@pytest.mark.parametrize(
    ("name", "validation_count", "test_count"),
    [
        ("metr-la", 3425, 6850),
        ("pems-bay", 5209, 10419),
        ("pems03", 5237, 5237),
        ("pems04", 3394, 3394),
        ("pems07", 5640, 5640),
        ("pems08", 3567, 3566),
    ],
)
def test_window_counts_equal_published_counts(name, validation_count, test_count):
    protocol = PROTOCOLS[name]
    folds = protocol.split_windows(protocol.shape[0])
    counts = {split: fold.stop - fold.start - 11 for split, fold in folds.items()}
    assert counts == {"validation": validation_count, "test": test_count}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_every_protocol_has_published_scores(name):
    scores = read_published_scores(name)
    assert len(scores) == len(set(scores.index)) == 25
    assert scores.notna().all(axis=None)
