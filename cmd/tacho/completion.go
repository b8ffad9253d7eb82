package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// An enumerated value knows the words that it takes.
type enumerated interface{ words() []string }

// completeValues has the shell offer each flag's words, and file names only to flags that may take a path.
func completeValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		var complete cobra.CompletionFunc
		switch v, ok := f.Value.(enumerated); {
		case ok:
			complete = cobra.FixedCompletions(v.words(), cobra.ShellCompDirectiveNoFileComp)
		case strings.HasPrefix(f.Value.Type(), "int"), strings.HasPrefix(f.Value.Type(), "float"):
			complete = cobra.NoFileCompletions
		default:
			return
		}
		_ = cmd.RegisterFlagCompletionFunc(f.Name, complete) // which fails only for a flag that has one
	})
	for _, sub := range cmd.Commands() {
		completeValues(sub)
	}
}
