# Times glmnet on request, for _path_glmnet.py, which describes the requests.
suppressMessages(library(glmnet))

fit_path <- function(X, y, lambda, alpha, thresh) {
  limits <- list(thresh = thresh, maxit = 1e8)
  if ("control" %in% names(formals(glmnet))) limits <- list(control = limits)
  arguments <- list(quote(X), quote(y), alpha = alpha, lambda = lambda, standardize = FALSE, intercept = FALSE)
  suppressWarnings(do.call("glmnet", c(arguments, limits)))
}

# proc.time() resolves only milliseconds, so a short fit is repeated and timed by the clock too.
measure_min_time <- function(...) {
  clock_times <- c()
  start <- sum(proc.time()[1:2])
  while ((cpu_time <- sum(proc.time()[1:2]) - start) < 0.03) {
    clock_start <- as.numeric(Sys.time())
    fit <- fit_path(...)
    clock_times <- c(clock_times, as.numeric(Sys.time()) - clock_start)
  }
  c(min(clock_times, cpu_time / length(clock_times)), as.matrix(fit$beta))
}

for (warm_up in 1:3) measure_min_time(matrix(rnorm(100), 20), rnorm(20), 0.1, 1, 1e-7)
requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  if (request == "load") {
    input <- file("input.bin", "rb")
    header <- readBin(input, "double", 4)
    lambda <- readBin(input, "double", header[3])
    y <- readBin(input, "double", header[1])
    X <- matrix(readBin(input, "double", header[1] * header[2]), header[1])
    close(input)
    next
  }
  limits <- as.numeric(strsplit(request, " ")[[1]])
  job <- parallel::mcparallel(measure_min_time(X, y, lambda, header[4], limits[1]))
  result <- parallel::mccollect(job, wait = FALSE, timeout = limits[2])[[1]]
  if (is.null(result)) {
    tools::pskill(job$pid, tools::SIGKILL)
    suppressWarnings(parallel::mccollect(job))
  }
  if (inherits(result, "try-error")) stop(result)
  writeBin(if (is.null(result)) Inf else result, "output.bin")
  cat("done\n")
  flush(stdout())
}
