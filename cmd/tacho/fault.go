package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
)

// locateFault runs a command again, waiting after each op, and returns the
// error that names the op and its layer. It takes a new process, since a
// kernel's fault leaves this one no use of the GPU. That run keeps no results.
func locateFault(cmd *cobra.Command, line commandLine, fault error) error {
	if nodes := cmd.Flags().Lookup("nnodes"); nodes != nil && nodes.Value.String() != "1" {
		return fmt.Errorf("%w; to find it, run every node again with --sync-each-op", fault)
	}
	fmt.Fprintf(os.Stderr, "tacho: %v; running again with --sync-each-op to find it\n", fault)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	flags := []string{"--sync-each-op", "--log-level=error"}
	for name, value := range map[string]string{"result-filename": "", "repeat": "1", "profile": "false", "watch": "false", "output": os.DevNull} {
		if cmd.Flags().Lookup(name) != nil {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	again := exec.CommandContext(cmd.Context(), self, line.words(flags...)...)
	var said strings.Builder
	again.Stderr = &said
	if again.Run() == nil {
		return fmt.Errorf("%w, but not when each op is waited for, which points to a race; try --disable-dependent-launch, or compute-sanitizer", fault)
	}
	fmt.Fprint(os.Stderr, said.String())
	return errReported
}
