package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// interruptible returns a context that the first interrupt ends. A second ends the process.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// outliveReader keeps a broken pipe from ending the process. Ctrl-C also ends
// a `| tee log`, and the next line printed must not cut short a saving or a drain.
func outliveReader() { signal.Ignore(syscall.SIGPIPE) }
