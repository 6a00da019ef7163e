"""Moved to `milkwatch_edge.axis`."""

from milkwatch_edge.axis import check_channels as check_channels
from milkwatch_edge.axis import fitted_axes as fitted_axes
