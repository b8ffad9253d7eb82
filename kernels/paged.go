package kernels

import (
	"fmt"
	"iter"
	"slices"
)

// pagedInputs tell an op where each sequence's rows and keys are, as in a [Step].
const pagedInputs = "row_starts[bounds] lengths[seqs] page_starts[seqs] *page_table[entries]"

func checkBounds(d dims) error {
	if d["bounds"] != d["seqs"]+1 {
		return fmt.Errorf("%d sequences need %d row starts, but there are %d", d["seqs"], d["seqs"]+1, d["bounds"])
	}
	return nil
}

// A sequence is its rows in a step, and a key for every so many of its tokens.
type sequence struct {
	from, to, length int
	every            int
	slot             func(key int) int
}

// sequences reads the pagedInputs.
func (c call) sequences(pageTokens, every int) iter.Seq[sequence] {
	in := c.in[slices.IndexFunc(c.def.In, func(o Operand) bool { return o.Role == RoleRowStarts }):]
	rowStarts, lengths, pageStarts, pageTable := in[0], in[1], in[2], in[3]
	return func(yield func(sequence) bool) {
		for i := range lengths.Len() {
			slot := func(key int) int {
				last := (key+1)*every - 1
				return CompressedSlot(pageTable.at(pageStarts.at(i)+last/pageTokens), last%pageTokens, pageTokens, every)
			}
			if !yield(sequence{rowStarts.at(i), rowStarts.at(i + 1), lengths.at(i), every, slot}) {
				return
			}
		}
	}
}

// CompressedSlot returns where the key of every so many tokens lies, given the page and the offset of the last of them.
func CompressedSlot(page, offset, pageTokens, every int) int {
	return page*ceilDiv(pageTokens, every) + offset/every
}

func (s sequence) rows() int { return s.to - s.from }

// visible returns how many keys a row sees.
func (s sequence) visible(row int) int { return (s.length - (s.to - 1 - row)) / s.every }

func (s sequence) keys(cache latentViews) [][]float64 {
	keys := make([][]float64, s.length/s.every)
	for i := range keys {
		keys[i] = cache.get(s.slot(i))
	}
	return keys
}

// seen counts the pairs of a row and a key, where a row takes at most so many, and the keys that those need at least.
func seen(batch []Extent, every, most int) (pairs, keys int) {
	for _, e := range batch {
		own := 0
		for length := e.Past + 1; length <= e.Past+e.New; length++ {
			own += min(length/every, most)
		}
		pairs, keys = pairs+own, keys+min((e.Past+e.New)/every, most)
	}
	return pairs, keys
}
