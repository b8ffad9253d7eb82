package main

import (
	"context"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"tacho/internal/progress"
	"tacho/kernels"
)

// showProgress gives a command the terminal's line, unless its results go down a
// pipe: a reader such as tee prints when it likes, and so would write into that line.
func showProgress(cmd *cobra.Command, _ []string) {
	log := logger("info")
	if level := cmd.Flags().Lookup("log-level"); level != nil {
		log = logger(level.Value.String())
	}
	results, err := os.Stdout.Stat()
	if err == nil && results.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 && progress.IsTerminal(log.progress()) {
		cmd.SetContext(progress.On(cmd.Context(), log.progress()))
	}
}

// A layerCounter is a [kernels.Observer] that shows how far a slow step has come.
type layerCounter struct {
	ctx    context.Context
	layers int
}

func (c layerCounter) Around(op kernels.Op, run func() error) error {
	if op.Layer >= 0 {
		progress.Show(c.ctx, "ref: layer %d of %d", op.Layer+1, c.layers)
	}
	return run()
}
