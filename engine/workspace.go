package engine

import (
	"errors"
	"fmt"

	"tacho/kernels"
)

// A workspace is the memory that programs keep their temporaries in, and the
// programs that were compiled for it. An Engine and its forks have one.
type workspace struct {
	kernels.Tensor
	programs map[programKey]*program
	clock    int64 // counts the uses of programs
}

// maxPassing bounds the programs whose shapes do not last: a server meets ever new ones.
const maxPassing = 128

// makeRoom closes the one of those that has waited longest, if there are maxPassing.
func (w *workspace) makeRoom() error {
	var oldest programKey
	count := 0
	for key, p := range w.programs {
		if key.lasts() {
			continue
		}
		if count++; count == 1 || p.used < w.programs[oldest].used {
			oldest = key
		}
	}
	if count < maxPassing {
		return nil
	}
	return w.close(oldest)
}

func (w *workspace) close(key programKey) error {
	p := w.programs[key]
	if delete(w.programs, key); key.owner.last == p {
		key.owner.last = nil
	}
	return p.Close()
}

type programKey struct {
	owner *Engine
	shape
}

// drop closes the programs of the engines that it is told to, and frees the memory if none is left.
func (w *workspace) drop(dev kernels.Device, of func(*Engine) bool) (err error) {
	for key := range w.programs {
		if of(key.owner) {
			err = errors.Join(err, w.close(key))
		}
	}
	if len(w.programs) == 0 && w.Present() {
		err = errors.Join(err, dev.Free(w.Tensor))
		w.Tensor = kernels.Tensor{}
	}
	return err
}

// growWorkspace replaces the workspace with one that holds a step, and so drops all programs.
func (e *Engine) growWorkspace(s shape, need int) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("a step of %d tokens in %d sequences: %w", s.rows, s.seqs, err)
		}
	}()
	kv := int64(e.pool.Used()*e.Budget.PageSize) * e.Budget.KVBytesPerToken
	free := e.dev.Info().Memory - e.Budget.WeightBytes - kv
	if int64(need) > free {
		return fmt.Errorf("its activations take %s, but %s of memory is left; lower --chunked-prefill-size or the batch size",
			size(int64(need)), size(free))
	}
	if err := e.workspace.drop(e.dev, func(*Engine) bool { return true }); err != nil {
		return err
	}
	// Some to spare, so that a slightly larger step does not drop them again.
	memory, err := e.dev.Alloc(kernels.I32, min(need+need/4, int(free))/4)
	if err != nil {
		memory, err = e.dev.Alloc(kernels.I32, need/4)
	}
	if err == nil {
		e.workspace.Tensor = memory
	}
	return err
}

// Close frees the programs and their temporaries, and what a fork does not share.
func (e *Engine) Close() error {
	e.abandon()
	err := e.workspace.drop(e.dev, func(owner *Engine) bool { return owner == e })
	for _, x := range e.owned {
		err = errors.Join(err, e.dev.Free(x))
	}
	e.owned = nil
	return err
}
