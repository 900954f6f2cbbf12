# The bare quantile regressions behind a rolling 5 × 5 connectedness grid, each made once, on all
# cores. It leaves out the decompositions, which qqjax's time includes.
#
# Usage: Rscript connectedness.R DATA.csv WINDOW
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
data <- as.matrix(read.csv(args[1]))
window <- as.integer(args[2])
design <- cbind(1, data[-nrow(data), ])
fit_window <- function(first) {
  rows <- first:(first + window - 1)
  own <- design[rows, ]
  sapply(1:2, function(series) sapply(c(0.05, 0.275, 0.5, 0.725, 0.95), function(level) {
    rq.fit(own, data[rows + 1, series], tau = level)$coefficients
  }))
}
fits <- parallel::mclapply(seq_len(nrow(design) - window + 1), fit_window, mc.cores = parallel::detectCores())
stopifnot(is.numeric(unlist(fits)))
