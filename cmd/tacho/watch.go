package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"tacho/engine"
	"tacho/internal/kernelfile"
	"tacho/kernels/cuda"
)

// saved maps paths to what their files hold. Looking at that serves every editor and file system.
type saved map[string]string

func readAll(paths []string) saved {
	s := saved{}
	for _, path := range paths {
		text, _ := kernelfile.Read(path) // loading the file reports the error
		s[path] = string(text)
	}
	return s
}

// awaitChange returns when the files differ from s and have settled, or when ctx ends.
func (s saved) awaitChange(ctx context.Context, paths []string) (now saved, changed []string) {
	for before := s; ; before = now {
		select {
		case <-ctx.Done():
			return s, nil
		case <-time.After(50 * time.Millisecond):
		}
		now, changed = readAll(paths), nil
		for _, path := range paths {
			if now[path] == "" { // as for a moment while some editors save
				now[path] = s[path]
			} else if now[path] != s[path] {
				changed = append(changed, path)
			}
		}
		if changed != nil && maps.Equal(now, before) {
			return now, changed
		}
	}
}

// watch calls run, and again whenever one of the files is saved, until ctx
// ends. A save cuts a run short. Only an error that no edit can mend ends it.
func watch(ctx context.Context, paths []string, run func(ctx context.Context, changed []string) error) error {
	state, changed := readAll(paths), paths
	for ctx.Err() == nil {
		current, outdate := context.WithCancel(ctx)
		start, these := time.Now(), changed
		ended := make(chan struct{})
		go func() {
			state, changed = state.awaitChange(current, paths)
			outdate()
			select {
			case <-ended:
			case <-time.After(20 * time.Second):
				fmt.Fprintln(os.Stderr, "warning: the last run does not stop, so a kernel may never return; Ctrl-C twice ends tacho")
			}
		}()
		err := run(current, these)
		close(ended)
		if errors.Is(err, cuda.ErrFault) || errors.Is(err, engine.ErrAborted) || errors.As(err, new(usageError)) {
			outdate()
			return err
		}
		if current.Err() == nil {
			if err != nil && !errors.Is(err, errReported) {
				fmt.Fprintln(os.Stderr, "tacho:", err)
			}
			fmt.Fprintf(os.Stderr, "took %.1f s; watching %s (Ctrl-C ends)\n", time.Since(start).Seconds(), strings.Join(paths, ", "))
		}
		<-current.Done()
	}
	return nil
}
