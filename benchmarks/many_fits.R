# Times a loop of quantreg over the firms of a long table, with the firms spread over all cores.
#
# Usage: Rscript many_fits.R DATA.bin ROWS QUANTILES SE DRAWS
# DATA.bin holds the columns firm, y, x and z as doubles. SE is "none", "matrix" (no errors, and
# rq.fit on a design matrix), "nid" or "boot". Prints the wall seconds, the CPU seconds and the sum
# of all coefficients.
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
values <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), as.integer(args[2]))
data <- data.frame(firm = as.integer(values[, 1]), y = values[, 2], x = values[, 3], z = values[, 4])
quantiles <- as.numeric(strsplit(args[3], ",")[[1]])

fit_firm <- function(rows) {
  if (args[4] == "matrix") {
    design <- cbind(1, rows$x, rows$z)
    return(sapply(quantiles, function(quantile) rq.fit(design, rows$y, quantile)$coefficients))
  }
  fit <- rq(y ~ x + z, quantiles, rows)
  if (args[4] == "nid") summary(fit, se = "nid")
  if (args[4] == "boot") summary(fit, se = "boot", R = as.integer(args[5]))
  coef(fit)
}

time_firm <- function(rows) {
  start <- sum(proc.time()[1:2])
  total <- sum(fit_firm(rows))
  c(sum(proc.time()[1:2]) - start, total)
}

invisible(suppressWarnings(fit_firm(data[data$firm == 0, ])))
seconds <- system.time(fits <- suppressWarnings(
  parallel::mclapply(split(data, data$firm), time_firm, mc.cores = parallel::detectCores())
))
totals <- rowSums(simplify2array(fits))
cat(sprintf("%.6g %.6g %.15g\n", seconds[[3]], sum(seconds[1:2]) + totals[1], totals[2]))
