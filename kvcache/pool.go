// Package kvcache decides which pages hold each sequence's keys and values.
//
// It deals in page numbers only; the engine owns the memory behind them. A
// page is either free or counted once for each table that holds it, and a
// shared page is full, so it is never written. Page 0 is reserved for padding.
//
// A Pool is not safe for concurrent use.
package kvcache

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A Table lists the pages of one sequence, in order.
type Table []int32

// A Pool hands out pages. It reuses freed ones before any that were never
// used, so the memory that gets touched is the most that was in use at once.
type Pool struct {
	pages, pageSize int
	holders         []int32 // of each page that was ever used
	free            []int32 // among those
}

// NewPool returns a Pool of pages 1 to pages, each of pageSize tokens.
func NewPool(pages, pageSize int) *Pool {
	return &Pool{pages: pages, pageSize: pageSize, holders: []int32{1}}
}

// Reset makes a Pool with no page in use hand them out from the first again.
func (p *Pool) Reset() {
	if p.Used() == 0 {
		p.holders, p.free = p.holders[:1], p.free[:0]
	}
}

// Shuffle makes the Pool hand out its free pages in a random order.
func (p *Pool) Shuffle(rng *rand.Rand) {
	for len(p.holders) <= p.pages {
		p.free, p.holders = append(p.free, int32(len(p.holders))), append(p.holders, 0)
	}
	rng.Shuffle(len(p.free), func(i, j int) { p.free[i], p.free[j] = p.free[j], p.free[i] })
}

// PagesFor returns how many pages hold that many tokens.
func (p *Pool) PagesFor(tokens int) int { return (tokens + p.pageSize - 1) / p.pageSize }

// Pages returns the size of the Pool.
func (p *Pool) Pages() int { return p.pages }

// Used returns how many pages some table holds.
func (p *Pool) Used() int { return len(p.holders) - 1 - len(p.free) }

// Slot returns where t keeps a position, in tokens from the start of page 0.
func (p *Pool) Slot(t Table, position int) int {
	return int(t[position/p.pageSize])*p.pageSize + position%p.pageSize
}

// Grow adds pages to t until it holds that many tokens. If too few are free it
// changes nothing and returns false.
func (p *Pool) Grow(t *Table, tokens int) bool {
	need := p.PagesFor(tokens) - len(*t)
	if need > p.pages-p.Used() {
		return false
	}
	for range need {
		page := int32(len(p.holders))
		if last := len(p.free) - 1; last >= 0 {
			page, p.free = p.free[last], p.free[:last]
		} else {
			p.holders = append(p.holders, 0)
		}
		p.holders[page] = 1
		*t = append(*t, page)
	}
	return true
}

// Share returns a new table of the pages of t that its first tokens fill.
func (p *Pool) Share(t Table, tokens int) Table {
	shared := slices.Clone(t[:tokens/p.pageSize])
	for _, page := range shared {
		p.holders[page]++
	}
	return shared
}

// Release empties t, and frees the pages that no other table holds.
func (p *Pool) Release(t *Table) {
	for _, page := range slices.Backward(*t) {
		switch p.holders[page]--; {
		case p.holders[page] == 0:
			p.free = append(p.free, page)
		case p.holders[page] < 0:
			panic(fmt.Sprintf("kvcache: page %d was released twice", page))
		}
	}
	*t = (*t)[:0]
}
