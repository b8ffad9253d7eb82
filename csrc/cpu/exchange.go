package cpu

// #include <stdlib.h>
// #include "runtime.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// An Exchange is where the Pools of several ranks meet for collectives. It is safe for concurrent use.
type Exchange struct{ c *C.Exchange }

// NewExchange returns an Exchange for that many ranks.
func NewExchange(ranks int) (Exchange, error) {
	e, err := C.tacho_exchange_new(C.int(ranks))
	if e == nil {
		return Exchange{}, fmt.Errorf("join %d ranks: %w", ranks, err)
	}
	return Exchange{e}, nil
}

// Address follows the tensors in a collective's arguments, and the rank follows it.
func (e Exchange) Address() uint64 { return uint64(uintptr(unsafe.Pointer(e.c))) }

// Abort ends all waiting, for good. Collectives then do nothing.
func (e Exchange) Abort() { C.tacho_exchange_abort(e.c) }

// Mismatched reports whether the Exchange aborted itself, since ranks met in different collectives.
func (e Exchange) Mismatched() bool { return C.tacho_exchange_state(e.c) == C.EXCHANGE_MISMATCHED }

// Close frees the Exchange.
func (e Exchange) Close() { C.free(unsafe.Pointer(e.c)) }
