package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tacho/bench/op"
	"tacho/kernels"
)

func opCopyCommand() *cobra.Command {
	var output string
	f := &engineFlags{log: "info"}
	cmd := &cobra.Command{
		Use:     "copy OP [VARIANT]",
		Short:   "Write a built-in variant to a file, to change it and load it with --kernel-file",
		Example: "  tacho op copy attn_decode --output mine.c",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 || !slices.Contains(kindsOfOp(), args[0]) {
				return fmt.Errorf("name one of the ops %s, and at most one variant", strings.Join(kindsOfOp(), ", "))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return copyVariant(cmd.Context(), f, args[0], args[1:], output)
		},
	}
	f.flags = cmd.Flags()
	f.flags.Var(path(&output), "output", "the file, which must be new (default: OP.c or OP.cu)")
	f.flags.Var(choice(&f.device, "cpu", "cuda"), "device", "cuda or cpu (default: cuda if there is a GPU, else cpu)")
	return cmd
}

// copyVariant copies the variant that is named, or else the best that runs here and has a source.
func copyVariant(ctx context.Context, f *engineFlags, name string, variants []string, output string) error {
	f.gpu.NoSelfCheck = true // nothing runs
	dev, err := f.openDevice(ctx)
	if err != nil {
		return err
	}
	defer dev.Close()
	ext, err := extensible(dev)
	if err != nil {
		return err
	}
	if len(variants) == 0 {
		if variants, err = op.Runnable(dev, name); err != nil {
			return err
		}
		if variants[0] == kernels.Unfused {
			return fmt.Errorf("%s runs only in parts on %s; copy one of those, which `tacho op list --model-path M` shows", name, dev.Info().Name)
		}
	}
	var first error
	for _, variant := range variants {
		text, extension, err := ext.Source(name, variant)
		if first = cmp.Or(first, err); err != nil {
			continue
		}
		if output = cmp.Or(output, name+extension); filepath.Ext(output) != extension {
			return usagef("--output is %s, but a kernel file for %s must end in %s", output, dev.Info().Name, extension)
		}
		if err := writeNew(output, text); err != nil {
			return err
		}
		fmt.Fprintf(&stdout, "wrote variant %s of %s on %s to %s; --kernel-file loads it\n", variant, name, dev.Info().Name, output)
		return nil
	}
	return first
}

func writeNew(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is not overwritten; name a new file with --output", path)
	} else if err != nil {
		return fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	_, err = file.WriteString(text)
	if err = cmp.Or(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
