from fedsense.training import wording
from fedsense.training.estimates import NoisyFigure


def test_a_noisy_figure_is_never_shown_as_exact_or_as_minus_zero():
    assert wording.estimate(NoisyFigure(-0.001, 0.002, 0)) == "0.00 ± 0.01"
    assert wording.estimate(NoisyFigure(2703.4, 0.2, 0), ",.0f") == "2,703 ± 1"
    assert wording.estimate(NoisyFigure(0.5, 0, 0)) == "0.50"
