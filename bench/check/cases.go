package check

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"tacho/engine"
	"tacho/kernels"
)

// A Batch is the sequences of one step.
type Batch = []kernels.Extent

// A Case is an op of a step, with the variant that is to run it.
type Case struct {
	kernels.Op
	Batch Batch
}

// attends reports whether the lengths of the sequences matter to the op.
func attends(op kernels.Op) bool {
	return op.Def.Has(kernels.RoleRowStarts) || op.Def.Has(kernels.RolePicks)
}

// Describe names all that sets the work of an op in a step.
func Describe(op kernels.Op, batch Batch) string {
	words := []string{op.Shape()}
	if attends(op) {
		deepest := slices.MaxFunc(batch, func(a, b kernels.Extent) int { return a.Past - b.Past })
		words = append(words, fmt.Sprintf("seqs=%d ctx=%d", len(batch), deepest.Past))
		for i, name := range op.Def.Attr {
			if name == "window" && op.Attr[i] > 0 || name == "every" && op.Attr[i] > 1 {
				words = append(words, fmt.Sprintf("%s=%.0f", name, op.Attr[i]))
			}
		}
	}
	return strings.Join(words, " ")
}

// kind is equal for ops that differ only in their layer, their addresses and the size of their step.
func (c Case) kind() string {
	var b strings.Builder
	b.WriteString(c.Def.Name + " " + c.Variant + c.Setting.String())
	for i, name := range c.Def.Attr {
		if name != "salt" { // which is the layer
			fmt.Fprint(&b, " ", c.Attr[i])
		}
	}
	for o, x := range c.Operands() {
		if x.Present() && (o.Weight || o.Dims[0] == "rows") && x.Type != kernels.I32 && o.Role != kernels.RoleScores {
			fmt.Fprint(&b, " ", o.Name, x.Type, x.Stride)
		} else if x.Present() && o.Optional {
			b.WriteString(" " + o.Name)
		}
	}
	return b.String()
}

// key is equal for cases of one kind and size.
func (c Case) key() string {
	if attends(c.Op) {
		return fmt.Sprint(c.kind(), c.Batch)
	}
	return fmt.Sprint(c.kind(), c.Out[0].Shape)
}

// identity is equal for cases that would get the same operands.
func (c Case) identity() string {
	facts := []any{c.key(), c.Attr, c.Weight().Addr}
	for _, x := range c.Operands() {
		facts = append(facts, x.Type, x.Shape, x.Stride, x.Addr == c.Out[0].Addr)
	}
	return fmt.Sprintln(facts...)
}

// A Plan gathers cases from the steps of a model, in one layer of each kind.
type Plan struct {
	Cases []Case
	// Only, if set, picks the ops to take.
	Only func(kernels.Op) bool
	// Reasons says, for each variant, why it could not run some op.
	Reasons map[string]string

	seen     map[string]bool // kinds and keys
	lightest map[string]int  // the elements of the smallest weight that each op's variant has had
}

// A need says when a case is worth its time.
type need int

const (
	ifNew   need = iota // if no other has its variant
	ifCheap             // or if it is cheap
	always
)

// AddSteps adds the ops of some steps as e runs them, whatever they cost.
func (p *Plan) AddSteps(e *engine.Engine, batches ...Batch) error {
	for _, batch := range batches {
		ops, err := e.Runner.Record(batch)
		if err != nil {
			return err
		}
		p.add(e, ops, batch, always)
	}
	return nil
}

// AddSizes adds steps of many sizes, so that every variant that e would use has cases, and every path of it.
func (p *Plan) AddSizes(e *engine.Engine) error {
	for _, step := range append(sizes(e.Budget.PrefillRows), draftSizes(e.Budget.DraftTokens)...) {
		record := e.Runner.Record
		if step.served {
			record = e.Runner.RecordServed
		}
		ops, err := record(step.Batch)
		if err != nil {
			return err
		}
		p.add(e, ops, step.Batch, step.need)
	}
	return nil
}

func (p *Plan) add(e *engine.Engine, recorded []kernels.Op, batch Batch, n need) {
	if p.seen == nil {
		p.seen, p.lightest, p.Reasons = map[string]bool{}, map[string]int{}, map[string]string{}
	}
	dev, inStep := kernels.Members(e.Runner.Device())[0], map[string]bool{}
	for _, op := range recorded {
		key := Case{Op: op}.kind()
		if op.Def.Collective() || inStep[key] {
			continue
		}
		inStep[key] = true
		p.noteUnsupported(e, op)
		selected, _ := e.Runner.Select(op) // if a forced variant does not fit, the model cannot run this size at all
		for _, op := range selected {
			c := Case{op, batch}
			if p.Only != nil && !p.Only(op) || p.seen[c.key()] || n != always && p.seen[c.kind()] && (n == ifNew || !isCheap(dev.Info(), c) || p.hasStandIn(dev.Info(), c)) {
				continue
			}
			p.seen[c.key()], p.seen[c.kind()], p.Cases = true, true, append(p.Cases, c)
			if code, size := c.Def.Name+" "+c.Variant, op.Weight().Len(); p.lightest[code] == 0 || size < p.lightest[code] {
				p.lightest[code] = size
			}
		}
	}
}

// hasStandIn reports whether the same code takes a far smaller weight through the sizes. The simulator then
// spares a huge one, such as a model's head, all but one ragged size.
func (p *Plan) hasStandIn(dev kernels.Info, c Case) bool {
	size := c.Weight().Len()
	return dev.Simulated && size > max(1<<24, 8*p.lightest[c.Def.Name+" "+c.Variant]) && c.Dims()["rows"] != 17
}

func (p *Plan) noteUnsupported(e *engine.Engine, op kernels.Op) {
	if e.Budget.Preferred == nil {
		return
	}
	for _, v := range e.Runner.Device().Variants(op) {
		if v.Unsupported != "" {
			p.Reasons[v.Name] = cmp.Or(p.Reasons[v.Name], fmt.Sprintf("for %s at %s it %s", op.Def.Name, op.Shape(), v.Unsupported))
		}
	}
	for _, part := range op.Parts {
		p.noteUnsupported(e, part)
	}
}

// isCheap reports whether the device runs a case, and the host makes up its operands, in well under a second.
func isCheap(dev kernels.Info, c Case) bool {
	flops, elements := int64(1<<36), 0
	switch {
	case dev.Simulated && c.Variant == kernels.Plain: // which uses no tensor cores
		flops = 1 << 27
	case dev.Simulated:
		flops = 1 << 31
	case dev.Graphs:
		flops = 1 << 44
	}
	for o, x := range c.Operands() {
		if o.Dims[0] == "rows" {
			elements += x.Len()
		} else if o.Role == kernels.RoleState {
			elements += len(c.Batch) * x.Len() / x.Shape[0]
		}
	}
	return c.Cost(c.Batch).FLOPs <= flops && elements <= 1<<23
}

type step struct {
	Batch
	need
	served bool // its requests ask for penalties and log-probabilities
}

// sizes returns steps whose rows and lengths lie on, and just past, the edges of likely tiles, pages
// and splits. Then come many more, in case some variant fits only those.
func sizes(prefillRows int) (steps []step) {
	rng := rand.New(rand.NewPCG(0, 0))
	decode := func(lengths ...int) (b Batch) {
		for _, n := range lengths {
			b = append(b, kernels.Extent{Past: n - 1, New: 1})
		}
		return b
	}
	ragged := func(seqs int) Batch {
		lengths := []int{1100}
		for len(lengths) < seqs {
			lengths = append(lengths, 1+rng.IntN(8<<rng.IntN(6)))
		}
		rng.Shuffle(seqs, func(i, j int) { lengths[i], lengths[j] = lengths[j], lengths[i] })
		return decode(lengths...)
	}
	var prompts Batch
	for range 21 {
		prompts = append(prompts, kernels.Extent{Past: rng.IntN(2) * rng.IntN(200), New: 2 + rng.IntN(22)})
	}
	longest := min(prefillRows, 8192)
	for i, b := range []Batch{
		decode(1), decode(4131, 3), decode(15, 16, 17), decode(64, 65, 128, 1025), decode(33, 257, 2, 512, 97), decode(2049), decode(8219),
		ragged(8), ragged(16), ragged(17), ragged(33), ragged(64), ragged(257),
		{{New: 2}}, {{New: 6}, {Past: 130, New: 7}}, {{Past: 2047, New: 31}}, {{Past: 4100, New: 65}}, {{New: 64}, {New: 65}}, prompts,
		{{New: 515}, {Past: 1000, New: 16}}, {{Past: 3, New: longest}},
	} {
		steps = append(steps, step{b, ifCheap, i < 10 && i%2 == 0})
	}
	for rows := 2; rows <= longest; rows += 1 + rows/72*(15+rows/128*16) {
		steps = append(steps, step{Batch: Batch{{New: rows}}})
		if rows <= 512 {
			steps = append(steps, step{Batch: ragged(rows)})
		}
	}
	return steps
}

// draftSizes returns steps in which so many drafts of each sequence cross such edges.
func draftSizes(drafts int) (steps []step) {
	for _, ends := range [][]int{{0}, {17, 129}, {4097}, {33, 257, 0, 513, 1025}, slices.Repeat([]int{1, 65, 300}, 11)} {
		var b Batch
		for _, end := range ends {
			b = append(b, kernels.Extent{Past: max(end-drafts, 1), New: drafts})
		}
		if drafts > 1 {
			steps = append(steps, step{Batch: b, need: ifCheap})
		}
	}
	return steps
}

// A Chunk is one of the steps that prefill a batch.
type Chunk struct {
	Batch
	Number, Of int // counted from 1
}

// Chunks returns some steps of a prefill of prompts in so many rows at
// a time: the first, the one that ends the first prompt, and the last.
func Chunks(prompts []int, rows int) (some []Chunk) {
	total := 0
	for _, n := range prompts {
		total += n
	}
	count := (total + rows - 1) / rows
	for _, i := range slices.Compact([]int{0, (prompts[0] - 1) / rows, count - 1}) {
		c, start := Chunk{Number: i + 1, Of: count}, 0
		for _, n := range prompts {
			if from, to := max(start, i*rows), min(start+n, (i+1)*rows); from < to {
				c.Batch = append(c.Batch, kernels.Extent{Past: from - start, New: to - from})
			}
			start += n
		}
		some = append(some, c)
	}
	return some
}
