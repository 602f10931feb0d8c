import stgraph as sg


def test_errors_draws_one_line_per_model(traffic, fitted_model):
    scores = fitted_model.evaluate(traffic, by="step")
    # Matplotlib omits a label with a leading underscore from an automatic legend.
    ax = sg.plot.errors({"a": scores, "_b": scores})
    assert list(ax.lines[1].get_ydata()) == list(scores.mae)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "_b"]
