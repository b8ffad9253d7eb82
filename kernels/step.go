package kernels

import "slices"

// A Step holds the views of the input buffer that tell ops what this step's
// rows are. All are I32 vectors. A program fixes their sizes, never their values.
type Step struct {
	Decode bool // every sequence has exactly one row
	Verify bool // or the same few rows, which are drafts
	// Decoding, if positive, says that the step is mixed: its first so many
	// sequences have one row each, and LaterStarts is the RowStarts of the
	// others, counted from their first row.
	Decoding    int
	LaterStarts Tensor

	Tokens    Tensor // [rows]
	Positions Tensor // [rows]
	Slots     Tensor // [rows] where each row's keys and values go: page·page_size + offset
	LogitRows Tensor // the rows whose logits are wanted
	Draws     Tensor // [rows] for a random [Routing], what picks each row's experts

	RowStarts  Tensor // [seqs+1] sequence s has the rows from RowStarts[s] to RowStarts[s+1]
	Lengths    Tensor // [seqs] tokens in each sequence, this step's included
	PageStarts Tensor // [seqs] where each sequence's table starts in Pages
	Pages      Tensor // the page tables, end to end
	StateSlots Tensor // [seqs] where each sequence's own state is, if the model has any

	PageSize int
	Longest  int          // if the model asks, at least the length of every sequence
	Groups   []TokenGroup // one for each size that the model compresses

	// These, if set, have a window for each layer, which replaces the model's.
	DecodeWindows, PrefillWindows []int
}

// A TokenGroup says, for each row that ends a group of so many tokens, where the group's key
// goes and at which position the group starts. The other rows have zeros, which is the padding's slot.
type TokenGroup struct {
	Every            int
	Slots, Positions Tensor // [rows]
}

// Group returns the one of that size.
func (s Step) Group(every int) TokenGroup {
	return s.Groups[slices.IndexFunc(s.Groups, func(g TokenGroup) bool { return g.Every == every })]
}

// Rows returns the number of tokens in the step.
func (s Step) Rows() int { return s.Tokens.Shape[0] }

// split returns the two parts of a mixed step, as far as attention needs them.
func (s Step) split() (decode, prefill Step) {
	n, rest := s.Decoding, s.Lengths.Len()-s.Decoding
	s.Decoding = 0
	decode, prefill = s, s
	decode.Decode, decode.RowStarts, prefill.RowStarts = true, s.RowStarts.Slice(0, 0, n+1), s.LaterStarts
	decode.Lengths, prefill.Lengths = s.Lengths.Slice(0, 0, n), s.Lengths.Slice(0, n, rest)
	decode.PageStarts, prefill.PageStarts = s.PageStarts.Slice(0, 0, n), s.PageStarts.Slice(0, n, rest)
	return decode, prefill
}

// KV is one layer's cache. Both tensors are [pages, page_size, kv_heads, dim].
type KV struct{ K, V Tensor }

// KVWrite records the store of each row's keys and values in its slot.
func (b *Builder) KVWrite(kv KV, k, v, slots Tensor) {
	b.Record(kvWrite, []Tensor{kv.K, kv.V, k, v, slots})
}

const cacheOperands = "*k_cache:keys[pages,page_size,kv_heads,dim] *v_cache:values[pages,page_size,kv_heads,dim]"

var kvWrite = define("kv_write(k[rows,kv_heads,dim] v[rows,kv_heads,dim] slots[rows])"+cacheOperands, Def{
	cost: func(d dims, _ []Extent) work { return work{touched: d["rows"]} },
	reference: func(c call) {
		slots := c.in[2]
		for i, cache := range c.out {
			pageSize := cache.Shape[1]
			for r := range slots.Len() {
				for h := range cache.Shape[2] {
					cache.setRow(c.in[i].row(r, h), slots.at(r)/pageSize, slots.at(r)%pageSize, h)
				}
			}
		}
	},
})
