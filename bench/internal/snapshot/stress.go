package snapshot

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"tacho/kernels"
)

// Stress returns an op of a step over batch with made-up operands on which a fault
// shows. Each trial has other values in the same shapes. If the op's weight has an
// address, it is one that dev holds.
func Stress(dev kernels.Device, op kernels.Op, batch []kernels.Extent, trial int) *Snapshot {
	s := outline(dev, op)
	s.elsewhere = op.Elsewhere
	m := &maker{Snapshot: s, dims: op.Dims(), trial: trial, rng: rand.New(rand.NewPCG(uint64(trial), uint64(len(batch))))}
	switch {
	case s.hasState():
		m.states(extentsOf(m.dims, batch))
	case s.Def.Has(kernels.RoleLengths):
		m.attention(extentsOf(m.dims, batch))
	case s.Def.Has(kernels.RoleSlots):
		m.emptyCache()
	case s.Def.Has(kernels.RolePicks):
		m.sparseAttention(batch)
	}
	if s.operand(kernels.RoleDraw).Present() {
		m.samplers()
	}
	if s.operand(kernels.RoleStarts).Present() {
		m.penalties()
	}
	if s.experts() > 0 {
		s.reroute([]kernels.Routing{kernels.SkewedRouting, kernels.UniformRouting}[trial%2], m.rng.Uint32())
	}
	for i := range s.operands {
		if o, twin := &s.operands[i], s.twin(i); twin != nil {
			o.data = twin.data
		} else if o.Present() && o.data == nil && !o.fresh() && !o.def.Weight {
			m.fill(o)
		}
	}
	return s
}

// A maker makes up the operands of one trial.
type maker struct {
	*Snapshot
	dims  map[string]int
	trial int
	rng   *rand.Rand
}

// normals is a pool that runs of random values are cut from, which is much quicker than drawing each.
var normals = sync.OnceValue(func() []float64 {
	rng := rand.New(rand.NewPCG(1, 2))
	return each(1<<19, func(int) float64 { return rng.NormFloat64() })
})

// normal fills values from a normal distribution.
func (m *maker) normal(values []float64, mean, std float64) []float64 {
	pool := normals()
	for run := range slices.Chunk(values, len(pool)/2) {
		for i, v := range pool[m.rng.IntN(len(pool)/2):][:len(run)] {
			run[i] = mean + std*v
		}
	}
	return values
}

// place returns a number below n: the last, the first, one at the edge of a tile, or any.
func (m *maker) place(n int) int {
	return []int{n - 1, n - 1, 0, nearEdge(m.rng.IntN(n), m.rng), m.rng.IntN(n)}[m.rng.IntN(5)]
}

// turn gives each row one of n kinds of input. Later trials go on where the last one's rows ended.
func (m *maker) turn(row, n int) int { return (m.trial*m.dims["rows"] + m.trial/n + row) % n }

func (m *maker) set(role kernels.Role, values []float64) {
	o := m.operand(role)
	o.data = encode(o.Type, values)
}

// attribute returns the one of that name, or zero.
func (s *Snapshot) attribute(name string) float64 {
	if i := slices.Index(s.Def.Attr, name); i >= 0 {
		return s.attr[i]
	}
	return 0
}

func (m *maker) fill(o *operand) {
	n := o.Len() / o.Shape[0]
	values := make([]float64, n)
	o.data = make([]byte, o.Bytes())
	for row := range o.Shape[0] {
		for head := range slices.Chunk(values, min(o.headLen(), n)) {
			m.fillVector(o, row, head)
		}
		kernels.Encode(o.data[row*n*o.Type.Size():], o.Type, values)
	}
}

// fillVector makes up one row or head of an operand, or one element of a vector.
func (m *maker) fillVector(o *operand, row int, values []float64) {
	faint := []float64{0.3, 0.003}[m.trial%2] // an addend must be seen, and must not hide what it is added to
	switch role := o.def.Role; {
	case role == kernels.RoleIndex:
		values[0] = float64(m.place(m.dims["entries"]))
	case role == kernels.RoleTokens && m.weight().Present(): // some are another rank's
		values[0] = max(m.attribute("first")-1+float64(m.place(m.dims["entries"]+2)), 0)
	case role == kernels.RoleTokens:
		values[0] = float64(m.place(m.dims["vocab"]))
	case role == kernels.RolePositions:
		values[0] = float64(m.place(2 << m.rng.IntN(17)))
	case role == kernels.RoleDraws:
		values[0] = float64(m.rng.Int32())
	case role == kernels.RoleRouted:
		copy(values, each(len(values), func(int) float64 { return float64(m.place(int(m.attribute("first")+m.attribute("count")) + 2)) }))
	case role == kernels.RoleFreqs:
		values[0] = math.Pow(1e5, -float64(row)/float64(o.Len()))
	case role == kernels.RoleAngles:
		for i, half := 0, len(values)/2; i < half; i++ {
			values[half+i], values[i] = math.Sincos(2 * math.Pi * m.rng.Float64())
		}
	case role == kernels.RoleShares:
		m.normal(values, 0.5, 0.15)
	case role == kernels.RoleLogits:
		m.logits(row, values)
	case role == kernels.RoleExpertTable:
		for i, expert := range m.rng.Perm(m.dims["experts"])[:len(values)] {
			values[i] = float64(expert)
		}
	case role == kernels.RoleScores:
		if m.normal(values, []float64{0, -3, 50}[m.turn(row, 3)], 1); m.turn(row, 4) == 0 { // with many ties
			for i, v := range values {
				values[i] = math.Round(v)
			}
		}
	case role == kernels.RoleSinks:
		m.normal(values, 3, 2)
	case role == kernels.RoleDecay:
		m.normal(values, -1.5, 1.2)
	case role == kernels.RoleTaps:
		m.normal(values, 0, 0.5)
	case role == kernels.RoleGate:
		if m.normal(values, 0, 2); len(values) > 1 && o.Rank() == 2 {
			values[m.place(len(values))] = math.Copysign(100, values[0]) // whose exponential overflows
		}
	case role == kernels.RoleBias:
		m.normal(values, 0, faint)
	case role == kernels.RoleGain:
		m.normal(values, 1, 0.3)
	case role == kernels.RoleResidual && m.attribute("eps") > 0: // it is added to what a norm gives
		m.normal(values, 0, faint)
	case role == kernels.RoleResidual:
		m.normal(values, 0, faint*m.size(row))
	default:
		m.activation(row, values)
	}
}

// The kinds of rows of activations.
const (
	usualRow = iota
	spikeRow // one element outweighs all the others, so that it is missed if it is lost
	tinyRow  // of a norm: its mean square is near eps
	hugeRow
	offsetRow // its mean is far from zero
	wideRow   // it reaches the tails of activation functions
	kindsOfRow
)

// size returns the standard deviation of a row's activations.
func (m *maker) size(row int) float64 {
	huge, tiny := 0x1p18, 0x1p-20
	if slices.ContainsFunc(m.operands, func(o operand) bool { return o.Type == kernels.F16 }) {
		huge, tiny = 300, 0x1p-8 // the squares of the first overflow it
	}
	if m.hasState() { // in which one row would drown all that follow
		huge, tiny = 10, 0x1p-10
	}
	switch m.turn(row, kindsOfRow) {
	case tinyRow:
		return cmp.Or(math.Sqrt(cmp.Or(m.attribute("eps"), m.attribute("head_eps"))), tiny)
	case hugeRow:
		return huge
	case wideRow:
		return 5
	}
	return 1
}

func (m *maker) activation(row int, values []float64) {
	switch m.normal(values, 0, m.size(row)); m.turn(row, kindsOfRow) {
	case spikeRow:
		for range 2 {
			values[m.place(len(values))] = math.Copysign(math.Sqrt(float64(len(values))), m.rng.Float64()-0.5)
		}
	case offsetRow:
		m.normal(values, 2, 1)
	}
}

// logits have a few likely tokens, so that one more or less past a cut shifts the shares of the others.
func (m *maker) logits(row int, values []float64) {
	level := []float64{0, -100, 100}[m.turn(row, 3)] // exp of these overflows, or underflows
	if slices.Contains(m.Def.Attr, "softplus") {     // no shift saves a score that is taken by itself, so it must be one that float32 has
		level = max(level, -6)
	}
	m.normal(values, level, 2)
	if m.operand(kernels.RoleShares).Present() { // a router's
		return
	}
	top := level + 3 + math.Log(float64(len(values)))
	for range 12 {
		values[m.place(len(values))] = top + m.rng.NormFloat64()
	}
	if m.rng.IntN(4) == 0 { // a tie for the lead
		values[m.place(len(values))] = slices.Max(values)
	}
}

func (m *maker) samplers() {
	samplers := []kernels.Sampler{
		{}, {Temperature: 1}, {Temperature: 1.4, TopK: 3}, {Temperature: 0.8, TopP: 0.6}, {}, {Temperature: 1, MinP: 0.3},
		{Temperature: 2.5}, {Temperature: 3, TopK: 50, TopP: 0.9, MinP: 0.02}, {Temperature: 0.3}, {Temperature: 1, TopK: 1}, {Temperature: 1.7, TopP: 0.95},
	}
	settings := map[kernels.Role][]float64{}
	for row := range m.dims["rows"] {
		s := samplers[m.turn(row, len(samplers))]
		s.Draw = []float64{0, 1 - 0x1p-24, float64(m.rng.Float32())}[min(m.rng.IntN(12), 2)]
		for role, v := range map[kernels.Role]float64{
			kernels.RoleTemperature: s.Temperature, kernels.RoleTopK: float64(min(s.TopK, m.dims["vocab"])), kernels.RoleTopP: cmp.Or(s.TopP, 1), kernels.RoleMinP: s.MinP, kernels.RoleDraw: s.Draw,
		} {
			settings[role] = append(settings[role], v)
		}
	}
	for role, values := range settings {
		m.set(role, values)
	}
}

// penalties gives each row some of the entries, or none. Those that are left over are not to be read.
func (m *maker) penalties() {
	entries, vocab := m.dims["entries"], m.dims["vocab"]
	starts, ids := []float64{0}, []float64(nil)
	for range m.dims["rows"] {
		for _, id := range pick(vocab, 0, each(m.place(entries/m.dims["rows"]), func(int) int { return m.place(vocab) }), m.rng) {
			ids = append(ids, float64(id))
		}
		ids = ids[:min(len(ids), entries)]
		starts = append(starts, float64(len(ids)))
	}
	unused := slices.Repeat([]float64{math.NaN()}, entries-len(ids))
	m.set(kernels.RoleStarts, starts)
	m.set(kernels.RoleFactor, append(m.normal(make([]float64, len(ids)), 1.5, 0.1), unused...))
	m.set(kernels.RoleShift, append(m.normal(make([]float64, len(ids)), 0, 3), unused...))
	m.set(kernels.RoleIDs, append(ids, make([]float64, len(unused))...))
}
