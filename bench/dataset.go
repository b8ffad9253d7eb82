package bench

import "tacho/bench/internal/dataset"

// A Dataset chooses the requests that a benchmark sends to a server.
type Dataset = dataset.Options
