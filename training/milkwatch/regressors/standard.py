from milkwatch.regressors.base import capped as capped
