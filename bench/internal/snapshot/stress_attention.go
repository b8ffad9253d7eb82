package snapshot

import (
	"bytes"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels"
)

// commonKey is element 0 of every key. Real keys have much in common too.
const commonKey = 2

// extentsOf returns the sequences of an attention op. Of a mixed step, decode has
// the first and prefill the last. Those of padding have one token.
func extentsOf(dims map[string]int, batch []kernels.Extent) []kernels.Extent {
	seqs := dims["seqs"]
	if seqs >= len(batch) {
		return append(slices.Clone(batch), slices.Repeat([]kernels.Extent{{New: 1}}, seqs-len(batch))...)
	}
	if dims["rows"] == seqs {
		return batch[:seqs]
	}
	return batch[len(batch)-seqs:]
}

// poison gives the cache so many pages, which are all NaN.
func (c cache) poison(pages int) {
	for _, o := range c.parts() {
		o.Shape[0] = pages
		o.data = bytes.Repeat([]byte{poison}, o.Bytes())
	}
}

// emptyCache scatters the rows' slots over a cache with room to spare.
func (m *maker) emptyCache() {
	rows, pageSize := m.dims["rows"], m.dims["page_size"]
	pages := pagesFor(rows, pageSize) + 2
	m.caches()[0].poison(pages)
	slots := m.rng.Perm(pages * pageSize)
	m.set(kernels.RoleSlots, each(rows, func(row int) float64 { return float64(slots[row]) }))
}

// attention makes up page tables, and any cache and queries. Sequences draw their full pages from one pool, so that a large
// batch takes little memory. A last page that is not full is a sequence's own, and NaN past its end.
func (m *maker) attention(batch []kernels.Extent) {
	pageSize, every, longest, entries := m.pageTokens(), m.every(), 0, 0
	for _, e := range batch {
		longest, entries = max(longest, (e.Past+e.New)/pageSize), entries+pagesFor(e.Past+e.New, pageSize)
	}
	shared := min(entries, max(longest, 64))
	pages, caches := m.rng.Perm(shared+len(batch)+1), m.caches()
	fillPage := func(page, tokens int) {
		for row := 0; caches != nil && row < pagesFor(tokens, every); row++ {
			m.fillSlot(caches[0], page*m.dims["page_size"]+row)
		}
	}
	for _, c := range caches {
		c.poison(len(pages))
	}
	for _, page := range pages[:shared] {
		fillPage(page, pageSize)
	}

	indices := map[kernels.Role][]float64{kernels.RoleRowStarts: {0}}
	add := func(role kernels.Role, v int) { indices[role] = append(indices[role], float64(v)) }
	q, row := m.operand(kernels.RoleQueries), 0
	seeks := q.Present() && !m.Def.Has(kernels.RoleScores) // an indexer has no softmax to try
	for i, e := range batch {
		length := e.Past + e.New
		table := m.rng.Perm(shared)[:length/pageSize]
		for j, from := range table {
			table[j] = pages[from]
		}
		if length%pageSize > 0 {
			table = append(table, pages[shared+i])
			fillPage(pages[shared+i], length%pageSize)
		}
		add(kernels.RolePageStarts, len(indices[kernels.RolePageTable]))
		add(kernels.RoleLengths, length)
		add(kernels.RoleRowStarts, row+e.New)
		for _, page := range table {
			add(kernels.RolePageTable, page)
		}
		keyAt := func(at int) []float64 { return caches[0].key(table[at/pageSize]*pageSize + at%pageSize) }
		for position := e.Past; position < length; position, row = position+1, row+1 {
			for head := 0; seeks && head < m.dims["heads"]; head++ {
				q.data = append(q.data, encode(q.Type, m.query(keyAt, position, length, row, head))...)
			}
		}
	}
	add(kernels.RolePageTable, pages[len(pages)-1]) // which no sequence has
	m.operand(kernels.RolePageTable).Shape[0] = len(indices[kernels.RolePageTable])
	for role, values := range indices {
		m.set(role, values)
	}
}

// fillSlot makes up a key and its value, which in a latent cache are one. Each value has one large element, so that
// in any element of a result few keys count for much, and even one lost among thousands shows.
func (m *maker) fillSlot(c cache, slot int) {
	dim := m.dims["dim"]
	values := make([]float64, m.dims["kv_heads"]*dim)
	spike := func(value []float64, size float64) {
		value[m.rng.IntN(dim)] = math.Copysign(size*math.Sqrt(float64(dim)), value[0])
	}
	for key := range slices.Chunk(m.normal(values, 0, 1), dim) {
		if !c.values.Present() {
			spike(key, 0.5)
		}
		key[0] = commonKey
	}
	if c.setKey(slot, values); c.values.Present() {
		size := []float64{1, 16, 1.0 / 8}[m.trial%3]
		for value := range slices.Chunk(m.normal(values, 0, 0.3*size), dim) {
			spike(value, size)
		}
		kernels.Encode(c.slot(c.values, slot), c.values.Type, values)
	}
}

// query returns one that seeks out some key of a sequence, or weighs them in a way that tries the softmax.
func (m *maker) query(keyAt func(int) []float64, position, length, row, head int) []float64 {
	dim, scale := m.dims["dim"], m.attribute("scale")
	oldest := 0
	if window := int(m.attribute("window")); window > 0 {
		oldest = max(position+1-window, 0)
	}
	q := m.normal(make([]float64, dim), 0, 0.1/(scale*math.Sqrt(float64(dim))))
	// With a lead of 1 a key has about as much weight as all the others, so that the scale matters too.
	seek := func(at int, lead float64) {
		if at < 0 || at >= length {
			return
		}
		key := keyAt(at)[head/(m.dims["heads"]/m.dims["kv_heads"])*dim:][:dim]
		floats.AddScaled(q, lead*(1+math.Log(float64(position+1-oldest)))/(scale*floats.Dot(key, key)), key)
	}
	visible := position + 1 - oldest
	switch (m.trial*m.dims["heads"] + row + head) % 8 {
	case 0:
		seek(position, 1)
		seek(position+1, 1.3) // which it must not see
	case 1:
		seek(oldest, 1)
		seek(oldest-1, 1.3) // nor this
	case 2, 6: // all keys weigh about the same
	case 3:
		seek(max(nearEdge(oldest+m.rng.IntN(visible), m.rng), oldest), 1)
	case 4:
		floats.Scale(20, q)
	case 5: // exp of this score overflows
		seek(oldest+m.place(visible), 120/(1+math.Log(float64(visible))))
	case 7: // and of all these underflows
		floats.Scale(10, q)
		q[0] = -120 / (scale * commonKey)
	}
	return q
}
