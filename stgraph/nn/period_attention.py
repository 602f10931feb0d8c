"""Attention over earlier periods, such as the same hours of earlier days."""

import torch
from torch import Tensor, nn

from stgraph.nn.blocks import flatten_series
from stgraph.nn.ops.period_mixture import mix_periods
from stgraph.nn.ops.products import Linear
from stgraph.nn.period_match import EPSILON, MatchResult, PeriodMatch

# Scores are log weights. These constants define them before training.
_ERROR_PENALTY = 3.0  # a period with twice the error has an eighth of the weight
_ERROR_MARGIN = 0.7  # beyond this distance from the best log error, the penalty triples
_OUTLIER_THRESHOLD = 0.7  # an outlier score above this is penalized like a log error
_DAY_TYPE_PENALTY = 2.0  # for a period of another day type
_DROPOUT_PENALTY = 10.0  # finite, so that a dropped period can still fill missing values
_ADJUSTMENT_PENALTY = 1.0  # in log odds, against twice the adjustment's log improvement
_FALLBACK_WEIGHT = 1e-6  # of the first period, for steps at which no other is observed
_MAX_LOG_ODDS = 30  # keeps their exponential finite
_MAX_ACCURATE_ERROR = 0.5  # relative to the error of the median period


class PeriodAttention(nn.Module):
    r"""Estimate a seasonal baseline over a context and a horizon, as a weighted mean of periods.

    Head $h$ computes

    $$
    b_{ht} = \frac{\sum_k \alpha_{hk} \, (g_k \, p_{kt} + o_k)}{\sum_k \alpha_{hk}}
    $$

    over the earlier periods $p_k$ that are observed at step $t$. The gain $g_k$ and the offset $o_k$
    move a period to the level of the context. The scores $\log \alpha_{hk}$ start from how well each
    period matches the context, and a small network corrects them. It reads the match at this node and
    its mean over all nodes, and outputs weights for the start and for the end of the horizon, which
    are interpolated. All nodes share the parameters, and the output scales with the readings.

    Args:
        periods: The number of earlier periods. The first must have no missing values.
        context: The number of steps up to the origin.
        horizon: The number of steps after the origin.
        heads: The number of attention heads.
        channels: The hidden size of the scoring network.
        compared: The number of final context steps on which the periods are matched. By default, all.
        dropout: The probability that a series drops a period in training.

    Shapes:
        - x: `[batch, context, node, target]`, with NaN where missing
        - earlier: `[batch, period, context + horizon, node, target]`, with NaN where missing
        - output: `[batch, context + horizon, node, target, head]`. Over the context, all heads are
          equal.

    Examples:
        >>> layer = sg.nn.PeriodAttention(periods=7, context=24, horizon=6, heads=2)
        >>> layer(torch.randn(16, 24, 4, 1), torch.randn(16, 7, 30, 4, 1)).shape
        torch.Size([16, 30, 4, 1, 2])
    """

    horizon_fraction: Tensor
    outlier_threshold: Tensor
    expected_log_error: Tensor

    def __init__(
        self,
        periods: int,
        context: int,
        horizon: int,
        heads: int = 4,
        channels: int = 32,
        compared: int | None = None,
        dropout: float = 0.0,
    ):
        super().__init__()
        self.context = context
        self.heads = heads
        self.dropout = dropout
        self.match = PeriodMatch(context, min(compared or context, context), horizon)
        self.register_buffer("horizon_fraction", torch.linspace(0, 1, horizon), persistent=False)
        self.register_buffer("outlier_threshold", torch.full((periods,), _OUTLIER_THRESHOLD))
        self.register_buffer("expected_log_error", torch.zeros(periods))
        self.feature_encoder = Linear(self.match.feature_count, channels)
        self.period_embedding = nn.Parameter(0.3 * torch.randn(periods, channels))
        self.weekday_embedding = nn.Parameter(torch.zeros(7, periods, channels))
        self.day_type_encoder = Linear(1 + len(self.match.future_blocks), channels)
        self.self_projection = Linear(channels, channels)
        self.node_mean_projection = Linear(channels, channels)
        self.period_mean_projection = Linear(channels, channels)
        self.score = Linear(channels, 2 * heads + 2)
        self.score_bias = nn.Parameter(torch.zeros(periods))
        nn.init.normal_(self.score.weight, std=0.03)
        nn.init.zeros_(self.score.bias)

    def forward(
        self,
        x: Tensor,
        earlier: Tensor,
        typical: Tensor | None = None,
        alike: Tensor | None = None,
        weekday: Tensor | None = None,
    ) -> Tensor:
        """Run the forward pass.

        Args:
            x: The readings over the context.
            earlier: The earlier periods.
            typical: `[batch, context + horizon, node, target]`, a first estimate against which
                outlying periods are detected. By default, the mean of the periods.
            alike: `[batch, period, context + horizon]`, whether the period has the same day type as
                the present at each step.
            weekday: `[batch]`, the weekday of the horizon.

        Returns:
            The baseline of each head.
        """
        past, future = self.mixes(x, earlier, typical, alike, weekday)
        return torch.cat([past.expand(-1, -1, -1, -1, self.heads), future], dim=1)

    def mixes(
        self,
        x: Tensor,
        earlier: Tensor,
        typical: Tensor | None = None,
        alike: Tensor | None = None,
        weekday: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Compute the output of `forward` for the same arguments, split at the origin.

        Returns:
            The baseline over the context, `[batch, context, node, target, 1]`, and over the horizon,
            `[batch, horizon, node, target, head]`.
        """
        match = self.match(x, earlier, typical)
        same_day_type = torch.ones_like(earlier[..., 0, 0]) if alike is None else alike.to(x.dtype)
        day_type_features = self._summarize_day_types(same_day_type)
        score_corrections, adjustment_corrections = self._compute_corrections(
            match, day_type_features, weekday
        )
        weights = self._compute_weights(match, score_corrections, day_type_features[..., 1:])
        gain, offset = _blend_adjustments(match, adjustment_corrections.flatten(0, 1))

        future_steps = range(self.context, earlier.size(2))
        start, end = mix_periods(weights, gain, offset, match.values, future_steps).chunk(2, dim=1)
        normalized = weights[:, : self.heads] / weights[:, : self.heads].sum(2, keepdim=True)
        past_weights = normalized.mean(1, keepdim=True)
        past = mix_periods(past_weights, gain, offset, match.values, range(self.context))
        future = start.lerp(end, self.horizon_fraction)
        return _unflatten_series(past, x), _unflatten_series(future, x)

    @torch.no_grad()
    def initialize(
        self, x: Tensor, earlier: Tensor, y: Tensor, typical: Tensor | None = None
    ) -> None:
        """Initialize the score of each period from its forecast error on a batch of examples.

        Args:
            x: The readings over the context.
            earlier: The earlier periods.
            y: `[batch, horizon, node, target]`, the readings over the horizon.
            typical: As in `forward`.
        """
        match = self.match(x, earlier, typical)
        errors = (match.values[..., self.context :] - flatten_series(y)[:, None]).abs().nanmean(2)
        relative_errors = errors / (errors.nanmedian(1, keepdim=True).values + EPSILON)
        # The mean of square roots is robust to the few days on which a period is far off.
        log_ratio = 2 * relative_errors.clamp(1e-3, 10).sqrt().nanmean(0).log().nan_to_num(0.5)
        self.score_bias.copy_(-2 * _ERROR_PENALTY * log_ratio)
        # A period that is accurate when it is an outlier, like last year at a yearly peak, gets a
        # higher threshold.
        excess = (match.outlier_score - _OUTLIER_THRESHOLD).relu()
        excess = excess.where(relative_errors < _MAX_ACCURATE_ERROR, 0)
        self.outlier_threshold = _OUTLIER_THRESHOLD + excess.quantile(0.98, dim=0)
        total_confidence = match.confidence.sum(0).clamp_min(1)
        self.expected_log_error = (match.log_error * match.confidence).sum(0) / total_confidence

    def _summarize_day_types(self, same_day_type: Tensor) -> Tensor:
        """Average over the context and over each future block: `[batch, period, 1 + block]`."""
        blocks = self.match.future_blocks
        past = same_day_type[..., : self.context].mean(2, keepdim=True)
        future = nn.functional.linear(same_day_type[..., self.context :], blocks) / blocks.sum(1)
        return torch.cat([past, future], dim=2)

    def _compute_corrections(
        self, match: MatchResult, day_type_features: Tensor, weekday: Tensor | None
    ) -> list[Tensor]:
        """Return the corrections of the scores and of the adjustments: `[batch, series, period, *]`."""
        embedding = self.period_embedding + self.day_type_encoder(day_type_features)
        if weekday is not None:
            embedding = embedding + self.weekday_embedding[weekday]
        h = self.feature_encoder(match.features).unflatten(0, (len(day_type_features), -1))
        h = (h + embedding[:, None]).relu_()
        pooled = self.node_mean_projection(h.mean(1, keepdim=True))
        pooled = pooled + self.period_mean_projection(h.mean(2, keepdim=True))
        h = h + (self.self_projection(h) + pooled).relu_()
        return self.score(h).split([2 * self.heads, 2], dim=3)

    def _compute_weights(
        self, match: MatchResult, corrections: Tensor, same_day_type: Tensor
    ) -> Tensor:
        """Return `[series, 2 * head, period]`: for the start of the horizon, then for its end."""
        same_day_type = torch.stack([same_day_type[..., 0], same_day_type[..., -1]], dim=2)
        other_day_type = 1 - same_day_type[:, None].repeat_interleave(self.heads, dim=3)
        scores = (corrections - _DAY_TYPE_PENALTY * other_day_type).flatten(0, 1)
        scores = (scores + self._compute_prior_scores(match)[..., None]).transpose(1, 2)
        if self.training and self.dropout:
            is_dropped = torch.rand_like(scores[:, :1]) < self.dropout
            scores = torch.where(is_dropped, scores - _DROPOUT_PENALTY, scores)
        is_first = torch.arange(scores.size(2), device=scores.device) == 0
        return (scores - scores.amax(2, keepdim=True).detach()).exp() + _FALLBACK_WEIGHT * is_first

    def _compute_prior_scores(self, match: MatchResult) -> Tensor:
        centered_error = match.log_error - self.expected_log_error
        min_error = match.log_error.masked_fill(match.confidence == 0, torch.inf).amin(
            1, keepdim=True
        )
        excess_error = (match.log_error - min_error - _ERROR_MARGIN).relu()
        excess_outlier_score = (match.outlier_score - self.outlier_threshold).relu()
        penalty = match.confidence * (centered_error + 2 * excess_error) + excess_outlier_score
        return self.score_bias - _ERROR_PENALTY * penalty

    def extra_repr(self) -> str:
        """Return the sizes, for `repr`."""
        return f"periods={len(self.score_bias)}, context={self.context}, heads={self.heads}"


def _blend_adjustments(match: MatchResult, corrections: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and the offset, each weighted by a softmax over both and no adjustment."""
    log_odds = corrections + 2 * match.log_improvement - _ADJUSTMENT_PENALTY
    odds = log_odds.clamp_max(_MAX_LOG_ODDS).exp()
    gain_weight, offset_weight = (odds / (1 + odds.sum(2, keepdim=True))).unbind(2)
    return 1 + gain_weight * (match.gain - 1), offset_weight * match.offset


def _unflatten_series(baseline: Tensor, x: Tensor) -> Tensor:
    """Convert `[series, head, time]` to `[batch, time, node, target, head]`."""
    return baseline.unflatten(0, (x.size(0), *x.shape[2:])).permute(0, 4, 1, 2, 3)
